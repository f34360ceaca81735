fmt = dependency('fmt')
json = dependency('nlohmann_json')

exporters = declare_dependency(
  dependencies: [events, common, fmt, json],
  link_with: static_library('exporters',
    'snapshot.cpp',
    dependencies: [events, common, fmt, json]))

http_libraries = [dependency('cpp-httplib'), dependency('openssl'), dependency('libcrypt'), threads]
http_server = declare_dependency(
  dependencies: [events, common, http_libraries],
  link_with: static_library('http_server',
    'basic_auth.cpp',
    'http_connection.cpp',
    'http_server.cpp',
    dependencies: [events, common, http_libraries]))
