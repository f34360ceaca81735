executable('emit_events', 'emit_events.cpp', dependencies: runtime)
