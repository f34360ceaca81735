cli_sources = files(
  'doctor_command.cpp',
  'kernel_probe_command.cpp',
  'main.cpp',
)
cli_dependencies = [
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
