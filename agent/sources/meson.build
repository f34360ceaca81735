sources_dependencies = [
  common,
  events,
  dependency('libmnl'),
]

sources = declare_dependency(
  dependencies: sources_dependencies,
  link_with: static_library('sources',
    'netlink_source.cpp',
    'probe_client.cpp',
    'rdma_netlink.cpp',
    'sysfs_source.cpp',
    dependencies: sources_dependencies))
