report_builder = declare_dependency(
  dependencies: [analysis],
  link_with: static_library('report_builder',
    'chronology.cpp',
    'conclusion.cpp',
    'connection_join.cpp',
    'distributions.cpp',
    'finding_groups.cpp',
    'host_records.cpp',
    'qp_join.cpp',
    'report_builder.cpp',
    'timelines.cpp',
    'verdicts.cpp',
    dependencies: [analysis]))
