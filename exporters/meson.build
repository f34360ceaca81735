fmt = dependency('fmt')
systemd = dependency('libsystemd')
prometheus = dependency('prometheus-cpp-core')

exporters = declare_dependency(
  dependencies: [events, common, model, fmt, json],
  link_with: static_library('exporters',
    'connection_list.cpp',
    'fault_log.cpp',
    'fault_text.cpp',
    'log_format.cpp',
    'log_limiter.cpp',
    'log_writer.cpp',
    'prometheus_text.cpp',
    'status_page.cpp',
    dependencies: [events, common, model, fmt, json, prometheus, systemd]))

http_libraries = [dependency('cpp-httplib'), dependency('openssl'), dependency('libcrypt'), dependency('zlib'), threads]
http_server = declare_dependency(
  dependencies: [events, common, http_libraries],
  link_with: static_library('http_server',
    'http/basic_auth.cpp',
    'http/http_connection.cpp',
    'http/http_router.cpp',
    'http/http_server.cpp',
    dependencies: [events, common, http_libraries]))

subdir('report')
