report_builder = declare_dependency(
  dependencies: [analysis],
  link_with: static_library('report_builder',
    'chronology.cpp',
    'connection_join.cpp',
    'distributions.cpp',
    'finding_groups.cpp',
    'qp_join.cpp',
    'report_builder.cpp',
    'timelines.cpp',
    'verdicts.cpp',
    dependencies: [analysis]))
