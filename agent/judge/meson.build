judge_dependencies = [facts]
judge = declare_dependency(
  dependencies: judge_dependencies,
  link_with: static_library('judge',
    'direct_causes.cpp',
    'effects.cpp',
    'judge.cpp',
    'losses.cpp',
    'other_end.cpp',
    'peers.cpp',
    'process_ends.cpp',
    'rails.cpp',
    'rules.cpp',
    'state.cpp',
    'timeouts.cpp',
    'unequal_ends.cpp',
    'wording.cpp',
    dependencies: judge_dependencies))
