babeltrace_plugin = shared_module('babeltrace-plugin-cmwatch',
  'plugin.cpp',
  'report_sink.cpp',
  name_prefix: '',
  dependencies: [report_builder, reports, sources],
  link_args: '-Wl,--exclude-libs,ALL',
  install: true,
  install_dir: get_option('libdir') / 'babeltrace2/plugins')
