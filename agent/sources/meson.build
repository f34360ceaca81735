babeltrace = dependency('babeltrace2')
ctf_plugin = babeltrace.get_variable('libdir') / 'babeltrace2/plugins/babeltrace-plugin-ctf.so'

lttng_ctl = dependency('lttng-ctl')
if cpp.has_function('lttng_session_descriptor_set_trace_format', dependencies: lttng_ctl)
  lttng_ctl = declare_dependency(dependencies: lttng_ctl, compile_args: '-DCMWATCH_LTTNG_HAS_TRACE_FORMATS')
endif

sources_dependencies = [babeltrace, common, rdma_netlink, lttng_ctl, events, fmt, json]
sources = declare_dependency(
  dependencies: sources_dependencies,
  link_with: static_library('sources',
    'checkpoint.cpp',
    'kernel/kernel_source.cpp',
    'kernel/probe_client.cpp',
    'links/link_counters.cpp',
    'links/port_history.cpp',
    'links/port_reader.cpp',
    'lttng/chunk_intake.cpp',
    'lttng/chunk_losses.cpp',
    'lttng/ctf_decoder.cpp',
    'lttng/ctf_reader.cpp',
    'lttng/ctf_salvage.cpp',
    'lttng/directory_watch.cpp',
    'lttng/lttng_session.cpp',
    'lttng/lttng_source.cpp',
    'lttng/own_recording.cpp',
    'lttng/process_watch.cpp',
    'lttng/recording.cpp',
    'lttng/session_daemon.cpp',
    'lttng/spooled_session.cpp',
    'devices/device_pollers.cpp',
    'devices/device_worker.cpp',
    'devices/inventory_worker.cpp',
    'devices/netlink_source.cpp',
    'devices/schedules.cpp',
    'devices/sysfs_source.cpp',
    'qps/device_watcher.cpp',
    'qps/driver_counters.cpp',
    'qps/flow_check.cpp',
    'qps/qp_lister.cpp',
    'qps/query_gate.cpp',
    cpp_args: '-DBABELTRACE_CTF_PLUGIN="@0@"'.format(ctf_plugin),
    dependencies: sources_dependencies))

subdir('saved')

agents_dependencies = [common, events, fmt, json, dependency('libcurl', version: '>= 7.85')]
agents = declare_dependency(
  dependencies: agents_dependencies,
  link_with: static_library('agents', 'agents/discovery.cpp', 'agents/http_client.cpp', 'agents/slurm_job.cpp',
    dependencies: agents_dependencies))
