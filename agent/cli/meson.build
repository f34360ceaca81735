cli_sources = files(
  'main.cpp',
)
cli_dependencies = [
  exporters,
  runtime,
  dependency('CLI11'),
]

cmwatch = executable('cmwatch', cli_sources,
  dependencies: cli_dependencies,
  link_args: '-Wl,--unresolved-symbols=ignore-all',
  install: true,
  install_rpath: library_rpath)
