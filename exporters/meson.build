fmt = dependency('fmt')
json = dependency('nlohmann_json')

exporters = declare_dependency(
  dependencies: [events, common, fmt, json],
  link_with: static_library('exporters',
    'snapshot.cpp',
    dependencies: [events, common, fmt, json]))
