health_dependencies = [agents, common, json, model]
health = declare_dependency(
  dependencies: health_dependencies,
  link_with: static_library('health', 'kubernetes.cpp', 'node_health.cpp', 'slurm.cpp',
    dependencies: health_dependencies))
