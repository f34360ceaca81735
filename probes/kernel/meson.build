# The agent asks the kernel too.
rdma_netlink_dependencies = [common, events, dependency('libmnl')]
rdma_netlink = declare_dependency(
  dependencies: rdma_netlink_dependencies,
  link_with: static_library('rdma_netlink', 'kernel_consumers.cpp', 'kernel_symbols.cpp', 'rdma_netlink.cpp',
    dependencies: rdma_netlink_dependencies))

kernel_probe_dependencies = [
  common,
  dialects,
  events,
  rdma_netlink,
  signals,
  dependency('fmt'),
  dependency('libbpf', include_type: 'system'),
  dependency('libtraceevent', include_type: 'system'),
  dependency('libtracefs', include_type: 'system'),
]

kernel_probe = declare_dependency(
  dependencies: kernel_probe_dependencies,
  link_with: static_library('kernel_probe',
    'armed_signals.cpp',
    'backlog.cpp',
    'btf_layouts.cpp',
    'destroy_watch.cpp',
    'device_holders.cpp',
    'device_names.cpp',
    'event_server.cpp',
    'healthy_pairs.cpp',
    'kernel_log.cpp',
    'kernel_probe.cpp',
    'owner_watch.cpp',
    'qp_move_filter.cpp',
    'removal_watch.cpp',
    'thread_names.cpp',
    'trace_buffers.cpp',
    'trace_instance.cpp',
    'trace_record.cpp',
    'tracer.cpp',
    'verbs_watch.cpp',
    dependencies: kernel_probe_dependencies))
