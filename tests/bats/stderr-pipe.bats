#!/usr/bin/env bats
# The routing of the `stderr` pipe of a sender's command.

load link

@test "a remote tar is unpacked by -- tar x, which does not run on the stderr pipe" {
	start_sshd
	mkdir site copy
	cp data site
	run -0 --separate-stderr vpipe-demux --via 'ssh h vpipe-mux --stdio -- tar cv site' \
		-- tar x -C copy
	cmp data copy/site/data
	assert_equal "${stderr-}" $'site/\nsite/data'
}

@test "a catch-all sink does not receive the stderr pipe" {
	vpipe-mux -- sh -c 'echo payload; echo warning >&2' >stream
	vpipe-demux '*=out' <stream 2>errors
	assert_equal "$(<out)" payload
	assert_equal "$(<errors)" warning
}

@test "the stderr pipe goes to a sink that names it, and -d and --tag keep it under its name" {
	vpipe-mux -- sh -c 'echo payload; echo warning >&2' >stream
	{
		vpipe-demux stderr=literal -- cat <stream
		vpipe-demux '*err=glob' <stream
		vpipe-demux -d directory <stream
	} >/dev/null 2>errors
	assert_equal "$(cat literal glob directory/stderr errors)" $'warning\nwarning\nwarning'
	run -0 --separate-stderr vpipe-demux --tag <stream
	assert_line $'stderr\twarning'
}
