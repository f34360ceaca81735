unit_sources = files(
  'backlog_test.cpp',
  'probe_client_test.cpp',
  'sysfs_source_test.cpp',
  'trace_record_test.cpp',
)
