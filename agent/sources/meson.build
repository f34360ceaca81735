babeltrace = dependency('babeltrace2')
ctf_plugin = babeltrace.get_variable('libdir') / 'babeltrace2/plugins/babeltrace-plugin-ctf.so'

sources_dependencies = [
  babeltrace,
  common,
  json,
  dependency('lttng-ctl'),
  events,
  dependency('libmnl'),
]

sources = declare_dependency(
  dependencies: sources_dependencies,
  link_with: static_library('sources',
    'checkpoint.cpp',
    'chunk_intake.cpp',
    'chunk_losses.cpp',
    'ctf_decoder.cpp',
    'ctf_reader.cpp',
    'ctf_salvage.cpp',
    'directory_watch.cpp',
    'inventory_worker.cpp',
    'lttng_session.cpp',
    'netlink_source.cpp',
    'probe_client.cpp',
    'rdma_netlink.cpp',
    'lttng_source.cpp',
    'process_watch.cpp',
    'recording.cpp',
    'session_daemon.cpp',
    'spooled_session.cpp',
    'sysfs_source.cpp',
    cpp_args: '-DBABELTRACE_CTF_PLUGIN="@0@"'.format(ctf_plugin),
    dependencies: sources_dependencies))

subdir('saved')
