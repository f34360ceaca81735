engine_include = include_directories('include')

# The parts that need no device, which the unit tests link as well.
engine_parts = declare_dependency(
  dependencies: common,
  link_with: static_library('engine-parts',
    'inline_sizes.cpp',
    'reaper.cpp',
    dependencies: common,
    gnu_symbol_visibility: 'hidden'))

engine_library = shared_library('cmwatch-engine',
  'acceptor.cpp',
  'core.cpp',
  'device.cpp',
  'endpoint.cpp',
  'engine.cpp',
  'link.cpp',
  'link_setup.cpp',
  'queue_pair.cpp',
  'system.cpp',
  include_directories: engine_include,
  implicit_include_directories: false,
  dependencies: [engine_parts, runtime, rdmacm, ibverbs],
  gnu_symbol_visibility: 'hidden',
  soversion: 1,
  install: true,
  install_rpath: '$ORIGIN')

engine = declare_dependency(include_directories: engine_include, link_with: engine_library)

install_headers('include/cmwatch/engine.h', subdir: 'cmwatch')
import('pkgconfig').generate(
  name: 'cmwatch-engine',
  description: 'Reliable RDMA connections on librdmacm, with deadlines and tracing',
  libraries: ['-L${libdir}', '-lcmwatch-engine'])

executable('hello', 'example/hello.cpp', dependencies: engine)
install_data('example/hello.cpp', install_dir: get_option('datadir') / 'doc/cmwatch/examples')
