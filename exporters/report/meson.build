reports = declare_dependency(
  dependencies: [exporters],
  link_with: static_library('reports',
    'host_plot.cpp',
    'html_report.cpp',
    'json_report.cpp',
    'plots.cpp',
    'summary.cpp',
    'text_report.cpp',
    dependencies: [exporters]))
