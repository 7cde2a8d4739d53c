#!/usr/bin/env bats
# The --replies directory across runs.

load link

# send_job NODE [SOURCE]: one run, with one receiver of that name.
send_job() {
	vpipe-mux --replies out --via "vpipe-demux --node $1 -- cat" "${2:-job=exec:echo hello}"
}

@test "a second run leaves no reply of a node that is absent" {
	group=239.1.1.1:$(reserve_port)
	for node in one two; do
		start_background "$node" mcast-recv -k -i lo --node "$node" "$group" job=exec:cat
	done
	echo first | mcast-send -i lo --expect 2 --replies out "$group" job=-
	assert_equal "$(cat out/*/job.stdout)" $'first\nfirst'
	terminate_process two
	echo second | mcast-send -i lo --replies out "$group" job=-
	assert_files out .vpipe-replies one one/job.stderr one/job.stdout
	assert_equal "$(<out/one/job.stdout)" second
}

@test "earlier replies are removed whatever their name, even if this run fails" {
	send_job one "$(printf 'n%.0s' {1..255})=data"
	send_job two $'line\nbreak=data'
	assert_absent out/one
	run -1 vpipe-mux --replies out --via false job=data
	assert_files out .vpipe-replies
}

@test "files that are not replies stay, and no symbolic link is followed" {
	send_job one
	mkdir out/empty out/logs
	touch out/job.stdout out/one/notes out/logs/make.stdout
	send_job two
	mv out/two saved
	ln -s ../saved out/two
	send_job three
	assert_files saved job.stderr job.stdout
	assert_files out .vpipe-replies empty job.stdout logs logs/make.stdout one one/notes \
		three three/job.stderr three/job.stdout two
}

@test "an unlisted file that looks like a reply stops the run, and nothing is removed" {
	send_job one
	mkdir out/copy
	cp out/one/job.stdout out/copy
	run -1 send_job two
	assert_output --partial '--replies out: copy/job.stdout would look like a reply to this run'
	assert_files out .vpipe-replies copy copy/job.stdout one one/job.stderr one/job.stdout
}

@test "an earlier reply that is a source is not removed" {
	send_job one
	run -1 send_job two next=out/one/job.stdout
	assert_output --partial 'the source out/one/job.stdout is an earlier reply'
	assert_equal "$(<out/one/job.stdout)" hello
}

@test "a directory that is in use is refused, and a killed sender's replies are removed" {
	start_background first vpipe-mux --replies out --via 'vpipe-demux --node one -- cat' \
		quick=exec:'echo hello' slow=exec:'wait-for-file go'
	wait_until test -e out/one/quick.stdout
	run -1 send_job two
	assert_output --partial 'locked by another sender'
	assert_equal "$(<out/one/quick.stdout)" hello
	kill_process first
	send_job two
	assert_absent out/one/quick.stdout
}

@test "the index cannot remove a file outside the directory, or by a truncated entry" {
	mkdir -p out/node
	touch out/node/notes
	printf '../data\0%s\0node/notes' "$PWD/data" >out/.vpipe-replies
	send_job one
	assert [ -e data ]
	assert [ -e out/node/notes ]
}

@test "an index that another user owns removes no file" {
	require_root "to change a file's owner"
	mkdir -p out/node
	touch out/node/notes
	printf 'node/notes\0' >out/.vpipe-replies
	chown 65534 out/.vpipe-replies
	send_job one
	assert [ -e out/node/notes ]
}

# With 128 descriptors, 16 commands run at once, so the last one starts after the link has closed.
@test "a reply whose sender has disconnected fails at --timeout under --keep" {
	PORT=$(reserve_port)
	seq 17 | split -l 1 -d
	start_mux --replies replies x??
	start_background demux prlimit --nofile=128 vpipe-demux -k -v --timeout 2s -l "$PORT" \
		-- sh -c 'wait-for-file go; cat >/dev/null'
	wait_for_text demux.err 'x16: too many sink commands'
	wait_until status_line_matches mux 'x16: .*confirmation'
	kill_process mux
	wait_for_text demux.err 'link was lost'
	touch go
	wait_for_text demux.err 'x16: .*replies were not delivered'
}

@test "a job that starts a daemon is confirmed with its output, and the daemon can still write" {
	cat >script <<-'EOF'
		(wait-for-file go; cat data && cat data >&2 && touch survived) &
		cat data; echo warning >&2
	EOF
	timeout 60 vpipe-mux --replies out --via 'vpipe-demux --node one -- sh 2>demux.err' job=script
	cmp data out/one/job.stdout
	assert_equal "$(<out/one/job.stderr)" warning
	assert_text demux.err 'job.stdout: the command has exited; discarding'
	touch go
	wait_until test -e survived
}

@test "a daemon that never stops writing does not delay the confirmation" {
	echo 'cat data; while cat data; do sleep 0.05; done &' >script
	timeout 60 vpipe-mux --replies out --via 'vpipe-demux --node one -- sh' job=script
	cmp -n 3M data out/one/job.stdout
}

@test "a source command's background process is waited for, with the reason" {
	start_background mux vpipe-mux --via 'vpipe-demux -d out' \
		x=exec:'echo early; (wait-for-file go; echo late) &'
	wait_for_text mux.err 'x: the command has exited; waiting for a background process'
	touch go
	wait_for_exit mux
	assert_equal "$(<out/x)" $'early\nlate'
}
