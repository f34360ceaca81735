cli_sources = files(
  'doctor_command.cpp',
  'kernel_probe_command.cpp',
  'listen_command.cpp',
  'main.cpp',
  'ping_command.cpp',
  'ping_report.cpp',
)
cli_dependencies = [
  engine,
  exporters,
  kernel_probe,
  runtime,
  sources,
  dependency('CLI11'),
  dependency('libsystemd'),
]

cmwatch = executable('cmwatch', cli_sources,
  dependencies: cli_dependencies,
  link_args: '-Wl,--unresolved-symbols=ignore-all',
  install: true,
  install_rpath: library_rpath)
