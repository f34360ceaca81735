facts_dependencies = [events, json, model]
facts = declare_dependency(
  dependencies: facts_dependencies,
  link_with: static_library('facts',
    'fact_store.cpp',
    'fleet_facts.cpp',
    'host.cpp',
    'place.cpp',
    'stored_facts.cpp',
    dependencies: facts_dependencies))
