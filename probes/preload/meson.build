# Neither links librdmacm: the application brings its own, perhaps only through a plugin.
rdma_headers = rdmacm.partial_dependency(compile_args: true)

preload_shim = shared_module('cmwatch-preload',
  'shim.cpp',
  'shim_descriptors.cpp',
  include_directories: root,
  dependencies: rdma_headers,
  cpp_args: ['-fno-exceptions', '-fasynchronous-unwind-tables'],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,defs'],
  link_depends: 'exports.map',
  override_options: file_by_file + ['b_sanitize=none'],
  install: true,
  install_dir: module_dir)

preload_probe = shared_module('cmwatch-probe',
  'id_table.cpp',
  'observe.cpp',
  'probe.cpp',
  dependencies: [runtime, rdma_headers],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: module_dir,
  install_rpath: '$ORIGIN/..')
