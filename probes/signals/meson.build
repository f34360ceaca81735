signals = declare_dependency(
  dependencies: events,
  link_with: static_library('signals',
    'fields.cpp',
    'kprobe_arguments.cpp', 'process_signals.cpp', 'qp_signals.cpp',
    'record_layout.cpp', 'signals.cpp', 'verbs_signals.cpp',
    dependencies: events))
