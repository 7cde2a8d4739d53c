#!/usr/bin/env bats
# Transfers through a real OpenSSH server.

load link

@test "a tar, an empty file and live output go through ssh" {
	start_sshd
	: >empty
	vpipe-mux include=exec:'tar c -C /usr/include linux | tee include.tar' empty \
		live=exec:'echo one; wait-for-file backup/empty; echo two' |
		ssh bak vpipe-demux -d backup
	cmp include.tar backup/include
	cmp empty backup/empty
	assert_equal "$(<backup/live)" $'one\ntwo'
}

@test "a failed source command also fails the remote receiver" {
	start_sshd
	run -1 sh -c "vpipe-mux db=exec:'cat data; false' etc=data | ssh bak vpipe-demux -d backup"
	assert_line --regexp '^vpipe-demux: db: '
	assert_absent backup/db
	cmp data backup/etc
}

@test "a remote command's outputs, third descriptor and status come back" {
	start_sshd
	echo 'echo out; echo err >&2; cat data >&3; exit 3' >suite
	run -3 --separate-stderr sh -c \
		'ssh ci vpipe-mux --fd 3=junit -- sh suite | vpipe-demux junit=report.xml'
	assert_output out
	assert_regex "${stderr-}" $'(^|\n)err($|\n)'
	cmp data report.xml
}

@test "a remote host without vpipe-demux is reported immediately, even with --resume" {
	start_sshd
	run -1 timeout "$WAIT_TIMEOUT_SECONDS" vpipe-mux --resume --via 'ssh bak vpipe-demuxx' data
	assert_output --partial 'not found'
}

@test "a transfer survives repeated ssh failures, and the remote sink command runs once" {
	start_sshd
	create_random_file part 8M
	# shellcheck disable=SC2016
	start_background mux vpipe-mux --resume \
		--via 'echo $$ >>connected; exec ssh bak "vpipe-demux -- sh -c \"echo >>started; cat >received\""' \
		snap=exec:'for i in 1 2 3 4; do cat part; wait-for-file go$i; done'
	for i in 1 2 3 4; do
		wait_until has_size received $(((i - 1) * 8388608 + 1))
		kill -s KILL "$(tail -n 1 connected)"
		touch "go$i"
		wait_until has_lines connected $((i + 1))
		wait_until has_size received $((i * 8388608))
	done
	wait_for_exit mux
	cat part part part part | cmp - received
	assert_equal "$(wc -l <started)" 1
	terminate_process sshd
	wait_until have_all_processes_exited
}

@test "the remote process exits if no connection resumes its link" {
	start_sshd
	start_background mux vpipe-mux --resume=1 --via 'ssh bak vpipe-demux -d out' \
		"x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	terminate_process sshd
	kill_process mux
	touch go
	wait_until have_all_processes_exited
	assert_absent out/x
}

@test "a port, a live log and bulk data share an ssh -L port, and survive its loss" {
	start_sshd
	start_service echo EXEC:cat
	start_demux -k -d inbox "db=connect:$SERVICE_PORT"
	local far=$PORT
	PORT=$(reserve_port)
	start_background tunnel ssh -N -L "$PORT:localhost:$far" far
	echo one >app.log
	start_forwarder --resume --lines=log log=exec:'tail -s 0.1 -F app.log' \
		"big.iso=$GATED_SOURCE"
	start_background client socat -t 60 - "TCP:127.0.0.1:$FORWARDED_PORT" \
		< <(echo before && wait-for-file go && echo after)
	wait_for_text client.out before
	wait_for_text inbox/log one

	kill_process tunnel
	echo two >>app.log
	touch go
	start_background tunnel ssh -N -L "$PORT:localhost:$far" far
	wait_for_exit client
	wait_until cmp -s app.log inbox/log
	wait_until cmp -s data inbox/big.iso
	assert_equal "$(<client.out)" $'before\nafter'
}
