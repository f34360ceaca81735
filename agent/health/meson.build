act = declare_dependency(dependencies: [model], link_with: static_library('act', 'act.cpp', dependencies: [model]))

health_dependencies = [act, agents, common, fmt, json, model]
health = declare_dependency(
  dependencies: health_dependencies,
  link_with: static_library('health', 'kubernetes.cpp', 'node_health.cpp', 'slurm.cpp',
    dependencies: health_dependencies))
