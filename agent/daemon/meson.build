daemon_dependencies = [analysis, dependency('libcap'), exporters, http_server, runtime, saved_input, sources, systemd]
daemon = declare_dependency(
  dependencies: daemon_dependencies,
  link_with: static_library('daemon',
    'config.cpp',
    'config_reader.cpp',
    'fact_keeper.cpp',
    'host_sources.cpp',
    'incident_hook.cpp',
    'incident_recorder.cpp',
    'live_agent.cpp',
    'monitor.cpp',
    'own_facts.cpp',
    'privileges.cpp',
    'state_directory.cpp',
    'status_server.cpp',
    'supervisor.cpp',
    dependencies: daemon_dependencies))
