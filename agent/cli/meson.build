cli_sources = files(
  'analyze_command.cpp',
  'doctor_command.cpp',
  'kernel_probe_command.cpp',
  'main.cpp',
  'offline_analysis.cpp',
)
cli_dependencies = [
  exporters,
  kernel_probe,
  report_builder,
  reports,
  runtime,
  saved_input,
  sources,
  dependency('CLI11'),
  dependency('libsystemd'),
]

cmwatch = executable('cmwatch', cli_sources,
  dependencies: cli_dependencies,
  link_args: '-Wl,--unresolved-symbols=ignore-all',
  install: true,
  install_rpath: library_rpath)
