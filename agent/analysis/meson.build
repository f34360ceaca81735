analysis_files = files(
  'analyzer.cpp',
  'application_tracker.cpp',
  'authority.cpp',
  'coverage.cpp',
  'destroy_tracker.cpp',
  'device_tracker.cpp',
  'kernel_tracker.cpp',
  'ledger.cpp',
  'lifecycle.cpp',
  'listeners.cpp',
  'peer_diagnosis.cpp',
)

analysis = declare_dependency(
  dependencies: [events, exporters],
  link_with: static_library('analysis', analysis_files, dependencies: [events, exporters]))
