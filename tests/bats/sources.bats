#!/usr/bin/env bats
# The sources of vpipe-mux.

load link

@test "without operands, vpipe-mux and vpipe-demux copy stdin to stdout" {
	vpipe-mux <data | vpipe-demux >out
	cmp data out
	run -0 vpipe-demux -t < <(echo hello | vpipe-mux)
	assert_output $'stdin\t6\tcomplete'
}

@test "a FIFO, a file and an empty file are saved in one stream and restored" {
	mkfifo fifo
	: >empty
	start_background writer cp data fifo
	vpipe-mux fifo data empty >saved
	vpipe-demux -d out <saved
	assert_files out data empty fifo
	cmp data out/fifo
	cmp data out/data
	cmp empty out/empty
}

@test "a FIFO with no writer yet is waited for" {
	mkfifo fifo
	start_demux -d out
	start_mux fifo data
	wait_until test -e out/data
	assert_absent out/fifo
	echo late >fifo
	wait_for_both_exits
	assert_equal "$(<out/fifo)" late
}

@test "sources are -, descriptors, devices, commands and files of no known size" {
	vpipe-mux in=- sub=<(echo substituted) /dev/null cmd=exec:'echo ran' /proc/version <data |
		vpipe-demux -d out
	cmp data out/in
	cmp /proc/version out/version
	assert_equal "$(cat out/sub out/null out/cmd)" $'substituted\nran'
}

@test "an operand is split at its first =, unless a / comes before it" {
	mkdir dir
	echo 1 >a=b
	echo 2 >dir/c=d
	echo 3 >exec:file
	vpipe-mux x=a=b dir/c=d ./exec:file y=./exec:file | vpipe-demux -d out
	assert_files out c=d exec:file x y
	assert_equal "$(cat out/x out/c=d out/exec:file out/y | xargs)" '1 2 3 3'
}

@test "a file name from a shell glob is never parsed as NAME=SOURCE" {
	rm data
	touch a=b b 'x=exec:touch ran'
	run -2 vpipe-mux a*
	assert_output --partial 'prefix ./ to send the file'
	run -2 vpipe-mux x*
	assert_absent ran
	vpipe-mux ./* | vpipe-demux -d "$STATE/out"
	assert_files "$STATE/out" a=b b 'x=exec:touch ran'
}

@test "stdin is sent from its current offset" {
	{ head -c 1000 >/dev/null && vpipe-mux; } <data | vpipe-demux >out
	tail -c +1001 data | cmp - out
}

@test "a failed source command fails its pipe, and creates no file" {
	start_demux -d out
	start_mux db=exec:'cat data; exit 7' data
	assert_both_fail 'db: .*status 7'
	assert_absent out/db
	cmp data out/data
}

@test "a missing or unreadable source fails only its own pipe" {
	mkdir -m 0 directory
	install -m 0 data secret
	run -1 --separate-stderr run_unprivileged sh -c \
		'vpipe-mux missing secret directory data >saved'
	assert_regex "${stderr-}" 'missing: .*No such file'
	assert_regex "${stderr-}" 'secret: .*Permission denied'
	assert_regex "${stderr-}" 'directory: .*Permission denied'
	run -1 vpipe-demux -d out <saved
	assert_files out data
}

@test "a source that is also the output file is rejected" {
	run -1 sh -c 'vpipe-mux data saved >saved'
	assert_output --partial 'saved: '
}

@test "a command's outputs keep their descriptors, and both ends exit with its status" {
	start_demux junit=report.xml
	start_mux --fd 3=junit -- sh -c 'echo out; echo err >&2; echo xml >&3; exit 3'
	wait_for_both_exits 3
	assert_equal "$(<demux.out)" out
	assert_equal "$(head -n 1 demux.err)" err
	assert_equal "$(<report.xml)" xml
}

@test "a killed command yields 128 plus the signal number, on a one-way link too" {
	run -137 sh -c "vpipe-mux -- sh -c 'kill -9 \$\$' >saved"
	run -137 vpipe-demux <saved
}

@test "the error for a command that cannot be executed names the command" {
	run -1 sh -c 'vpipe-mux -- ./no-such-program | vpipe-demux'
	assert_output --partial no-such-program
}

@test "a command inherits no extra descriptor, and no ignored or blocked signal" {
	local probe='ls /proc/self/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status'
	start_background bare sh -c "$probe"
	wait_for_exit bare
	start_demux "x=exec:cat >source; { $probe; } >sink"
	start_mux "x=exec:$probe"
	wait_for_both_exits
	diff bare.out source
	# A sink's process group is not the terminal's, so it does ignore SIGTTOU.
	start_background bare env --ignore-signal=TTOU sh -c "$probe"
	wait_for_exit bare
	diff bare.out sink
}

@test "1,000 files are transferred with a limit of 128 descriptors" {
	mkdir many
	(cd many && seq 1000 | split -l 1 -a 3)
	(ulimit -n 128 && vpipe-mux many/* | vpipe-demux -d one-way)
	(ulimit -n 128 && vpipe-mux --via 'vpipe-demux -d two-way' many/*)
	diff -r many one-way
	diff -r many two-way
}

@test "a file that is slow to open delays neither other pipes nor the response to a signal" {
	truncate -s 16M first
	echo last >slow
	start_demux -d out
	start_background mux run_with_fault blocked-open vpipe-mux -c "$PORT" first slow \
		other=exec:'wait-for-file opening; echo hello'
	wait_until test -e out/other
	terminate_process mux 1
	assert_text mux.err 'slow: .*interrupted'
}

@test "a receiver that is interrupted between two files exits 1" {
	truncate -s 16M first
	echo last >slow
	start_demux -v -d out
	start_background mux run_with_fault blocked-open vpipe-mux -c "$PORT" first slow
	wait_for_text demux.err 'first: ended'
	terminate_process demux 1
	assert_text demux.err 'the receiver was interrupted'
	wait_for_exit mux 1
}

@test "compression shrinks text at every level, and does not expand random data" {
	seq 200000 >text
	for option in -z --compress=2 --compress=9; do
		vpipe-mux "$option" text >saved
		refute has_size saved $(($(stat -c %s text) / 2))
		vpipe-demux <saved | cmp - text
	done
	vpipe-mux -z data >saved
	refute has_size saved $((3 * 1024 * 1024 + 10000))
	vpipe-demux <saved | cmp - data
}

@test "the receiver of a two-way link may forbid compression" {
	seq 200000 >text
	vpipe-mux -z --via 'tee allowed | vpipe-demux text=one' text
	vpipe-mux -z --via 'tee forbidden | vpipe-demux --no-compress text=two' text
	cmp text one
	cmp text two
	refute has_size allowed $(($(stat -c %s text) / 2))
	assert has_size forbidden "$(stat -c %s text)"
}

# shellcheck disable=SC2094 # both only read it
@test "data is intact if the writer reuses the pages that it passed to vmsplice" {
	head -c 900K data >part
	vmsplice-writer <part | vpipe-mux | vpipe-demux | { sleep 0.2 && cmp - part; }
	vmsplice-writer <data | vpipe-mux | vpipe-demux | cmp - data
	vpipe-mux part >saved
	vmsplice-writer <saved | vpipe-demux | { sleep 0.2 && cmp - part; }
}
