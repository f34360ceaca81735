# Text needs neither LTTng nor babeltrace2, so the fuzzers link it alone.
saved_text_dependencies = [common, dialects, events, fmt, json, signals, dependency('libarchive'), dependency('zlib')]
saved_text = declare_dependency(
  dependencies: saved_text_dependencies,
  link_with: static_library('saved_text',
    'byte_reader.cpp',
    'event_stream.cpp',
    'ftrace_text.cpp',
    '../logs/job_log.cpp',
    '../logs/job_ranks.cpp',
    '../logs/line_cleaner.cpp',
    'line_reader.cpp',
    '../logs/log_line.cpp',
    '../logs/log_records.cpp',
    '../logs/log_time.cpp',
    '../logs/saved_log.cpp',
    '../logs/site_dialects.cpp',
    'text_scan.cpp',
    'text_stream.cpp',
    'unpacker.cpp',
    dependencies: saved_text_dependencies))

saved_input = declare_dependency(
  dependencies: [saved_text, sources, threads],
  link_with: static_library('saved_input',
    'chunk_reader.cpp',
    'chunk_series.cpp',
    'input_finder.cpp',
    'inputs.cpp',
    'merged_stream.cpp',
    'recording_streams.cpp',
    dependencies: [saved_text, sources, threads]))
