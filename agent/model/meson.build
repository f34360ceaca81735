model_dependencies = [events]
model = declare_dependency(
  dependencies: model_dependencies,
  link_with: static_library('model',
    'address.cpp',
    'fact.cpp',
    'fault.cpp',
    'finding.cpp',
    'metric_set.cpp',
    'snapshot.cpp',
    'subject.cpp',
    dependencies: model_dependencies))
