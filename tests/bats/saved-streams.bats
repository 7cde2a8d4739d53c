#!/usr/bin/env bats
# The final flush of a saved stream.

load link

save_stream() { run_with_fault "$1" vpipe-mux data >saved; } # FAULT

@test "the event loop runs while a saved stream is flushed, and the exit waits for the flush" {
	start_background mux save_stream blocked-flush
	wait_until test -e flushing
	wait_until status_line_matches mux .
	assert is_running mux
	touch may-flush
	wait_for_exit mux
	vpipe-demux <saved | cmp data -
}

@test "a saved stream that cannot be flushed fails its sender" {
	run -1 save_stream flush
	assert_output --partial 'stdout: cannot write: Input/output error'
}
