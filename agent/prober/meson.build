# The part that needs no device, which the unit tests link as well.
probe_failures_dependencies = [engine, events]
probe_failures = declare_dependency(
  dependencies: probe_failures_dependencies,
  link_with: static_library('probe-failures', 'failures.cpp', dependencies: probe_failures_dependencies))

prober_dependencies = [common, engine, events, fmt, http_server, probe_failures, prometheus]
prober = declare_dependency(
  dependencies: prober_dependencies,
  link_with: static_library('prober',
    'echo_server.cpp',
    'local_link.cpp',
    'pages.cpp',
    'probe_query.cpp',
    'probe_runner.cpp',
    'service.cpp',
    'tally.cpp',
    dependencies: prober_dependencies))
