#!/usr/bin/env bats
# Files and devices under --resume, after a restart of either program.

load link
load relays
load storage

MEGABYTE=1048576
# A vpipe-mux whose reads of `data` block after the first 2M.
GATED_MUX=(env "LD_PRELOAD=$VPIPE_BUILD/tools/sweep_storage.so"
	"SWEEP_SOURCE=$(realpath -m "${BATS_TEST_TMPDIR-}/work/data")" SWEEP_OFFSET=$((2 * MEGABYTE))
	vpipe-mux)

# keep_prefix PATH SIZE: leaves what a receiver of `data` does when it is killed after SIZE bytes.
keep_prefix() {
	mkdir -p "$(dirname "$1")"
	head -c "$2" data >"$1.partial"
	mark_partial "$1"
}

# send_data [OPTION]...: sends `data` to the directory `out`, with a trace in sent.pcap.
send_data() {
	vpipe-mux --resume --trace sent.pcap --via "vpipe-demux -d out ${DEMUX_OPTIONS-}" "$@" data
}

get_sent_bytes() {
	vpipe-dump --summary --json -r sent.pcap |
		jq -s '[.. | objects | select(.name == "data") | .bytes] | first'
}

# assert_sent_rest OFFSET: the data from OFFSET on was sent, and at most the first window before it.
assert_sent_rest() {
	local sent_bytes rest_bytes=$(($(stat -c %s data) - $1))
	sent_bytes=$(get_sent_bytes)
	((sent_bytes >= rest_bytes && sent_bytes <= rest_bytes + 131072)) ||
		fail "$sent_bytes bytes were sent, expected $rest_bytes"
}

# start_gated_transfer DEMUX_ARGUMENTS CONDITION...: through ssh. Returns once CONDITION holds.
start_gated_transfer() {
	start_background mux "${GATED_MUX[@]}" --resume \
		--via "ssh bak 'echo \$\$ >>receivers; exec vpipe-demux $1'" data
	wait_until "${@:2}"
}

repeat_transfer() {
	vpipe-mux --resume --trace sent.pcap --via "ssh bak vpipe-demux $1" data 2>again.err
	assert_text again.err 'data: continuing after [0-9.]+M that was kept'
	(($(get_sent_bytes) < $(stat -c %s data) - MEGABYTE / 2))
}

@test "after a kill of the sender, its successor takes the partial file from the waiting receiver" {
	start_sshd
	chmod 440 data
	start_gated_transfer '-d out' has_size out/data.partial $MEGABYTE
	kill_process mux
	repeat_transfer '-d out'
	cmp data out/data
	assert_files out data
	assert_equal "$(stat -c '%a %y' out/data)" "$(stat -c '%a %y' data)"
}

@test "after a kill of the receiver, the same command sends the rest" {
	start_sshd
	start_gated_transfer '-d out' has_size out/data.partial $MEGABYTE
	kill -s KILL "$(head -n 1 receivers)"
	wait_for_exit mux 1
	assert_files out data.partial
	repeat_transfer '-d out'
	cmp data out/data
	assert_files out data
}

@test "a listener with --keep continues the file of a sender that was killed" {
	start_demux --keep -d out
	start_background mux "${GATED_MUX[@]}" -c "$PORT" --resume data
	wait_until has_size out/data.partial $MEGABYTE
	kill_process mux
	vpipe-mux --resume -c "$PORT" data 2>again.err
	assert_text again.err 'data: continuing after'
	cmp data out/data
	assert_files out data
}

@test "a read-only file continues for an ordinary user, and gets the source's new mode" {
	chmod 400 data
	umask 022
	start_background mux run_unprivileged "${GATED_MUX[@]}" --resume --via 'vpipe-demux -d out' data
	wait_until has_size out/data.partial $MEGABYTE
	terminate_process mux 1
	chmod 466 data
	run -0 run_unprivileged vpipe-mux --resume --via 'vpipe-demux -d out' data
	assert_output --partial 'continuing after'
	cmp data out/data
	assert_equal "$(stat -c %a out/data)" 444
}

@test "a device continues after a kill of the sender" {
	start_sshd
	create_disk 3M
	start_gated_transfer "data=$DEVICE" cmp -s -n $MEGABYTE data "$DEVICE"
	kill_process mux
	repeat_transfer "data=$DEVICE"
	cmp data disk.img
}

@test "an interrupt keeps the partial file under --resume, and otherwise removes it" {
	for resume in '' --resume; do
		start_background mux "${GATED_MUX[@]}" $resume --via 'vpipe-demux -d out' data
		wait_until has_size out/data.partial $MEGABYTE
		send_signal TERM mux
		wait_until have_all_processes_exited
		assert_files out ${resume:+data.partial}
	done
}

@test "a kept prefix is trusted only up to the first difference, whatever its size and time" {
	for offset in 0 $((MEGABYTE + 5)) $((3 * MEGABYTE - 1)); do
		rm -rf out
		keep_prefix out/data 3M
		flip_byte out/data.partial "$offset"
		touch -r data out/data.partial
		send_data
		cmp data out/data
		assert_files out data
		assert_sent_rest $((offset - offset % 262144))
	done
}

@test "a partial file that is longer than the source is truncated" {
	keep_prefix out/data 3M
	truncate -s 2000001 data
	send_data
	cmp data out/data
	assert_sent_rest 2000001
}

@test "a sparse file continues, and a hole equals written zeroes" {
	truncate -s 40M data
	head -c 2M /dev/urandom >>data
	keep_prefix out/data 41M
	send_data
	cmp data out/data
	assert_sent_rest $((41 * MEGABYTE))
}

@test "a transfer continues with -z, --key and -P, whichever end listens" {
	create_key key
	keep_prefix out/data 2M
	start_demux --key key -d out
	vpipe-mux --resume --key key -z -P 2 -c "$PORT" data 2>mux.err
	wait_for_exit demux
	assert_text mux.err 'continuing after 2.0M'
	cmp data out/data

	keep_prefix copy 1M
	PORT=$(reserve_port)
	start_background mux vpipe-mux -l "$PORT" --report report.json data
	wait_for_listener mux "$PORT"
	vpipe-demux --resume -c "$PORT" data=copy
	wait_for_exit mux
	assert_text mux.err 'continuing after 1.0M'
	assert_text report.json '"bytes": ?3145728'
	cmp data copy
}

@test "a download through --via continues, from a device" {
	attach_loop_device data --read-only
	keep_prefix out/disk 2M
	vpipe-demux --resume --via "vpipe-mux --stdio disk=$DEVICE" -d out 2>demux.err
	assert_text demux.err 'continuing after 2.0M'
	cmp data out/disk
}

@test "a source on stdin continues from its own offset" {
	cat /etc/passwd data >longer
	keep_prefix out/data 2M
	{
		dd bs="$(stat -Lc %s /etc/passwd)" count=1 of=/dev/null status=none
		vpipe-mux --resume --trace sent.pcap --via 'vpipe-demux -d out' data=-
	} <longer
	cmp data out/data
	assert_sent_rest $((2 * MEGABYTE))
}

@test "files that had arrived whole are accepted, and a large one is not sent again" {
	echo text >small
	: >empty
	send_data small empty
	inodes=$(stat -c %i out/*)
	send_data small empty
	assert_sent_rest $((3 * MEGABYTE))
	assert_equal "$(stat -c %i out/*)" "$inodes"
	assert_files out data empty small
}

@test "an existing file that differs is refused, or replaced with --force" {
	echo text >small
	send_data small
	flip_byte out/data $((2 * MEGABYTE))
	flip_byte out/small 1
	touch -r data out/data
	cp out/data before
	run -1 send_data small
	assert_output --partial 'out/data already exists'
	assert_output --partial 'out/small already exists'
	cmp before out/data
	DEMUX_OPTIONS=--force send_data small
	cmp data out/data
	cmp small out/small
	assert_sent_rest $((2 * MEGABYTE))
	assert_files out data small
}

@test "a stale partial file is removed without --resume" {
	keep_prefix out/data 2M
	vpipe-mux data | vpipe-demux -d out
	cmp data out/data
	assert_files out data
}

@test "a sticky NAME.partial, or a copy or another name of a partial file, is left alone" {
	keep_prefix original/data 2M
	mkdir sticky copied renamed
	head -c 2M data >sticky/data.partial
	chmod +t sticky/data.partial
	cp -a original/data.partial copied/
	keep_prefix renamed/other 2M
	mv renamed/{other,data}.partial
	for directory in sticky copied renamed; do
		run -0 vpipe-mux --resume --via "vpipe-demux -d $directory" data
		refute_output --partial continuing
		cmp data $directory/data
		cmp original/data.partial $directory/data.partial
		assert_files $directory data data.partial
	done
}

@test "a partial file to which a pipe was appended is no longer one" {
	keep_prefix out/data 0
	echo line | vpipe-mux --lines data.partial=- | vpipe-demux -a -d out
	send_data
	assert_equal "$(<out/data.partial)" line
}

# kill_receiver_of SOURCE CONDITION...: it has received a part of SOURCE, under the name x.
kill_receiver_of() {
	vpipe-mux "x=$1" >saved
	rm -f stream
	mkfifo stream
	exec 8<>stream
	start_background demux sh -c 'exec vpipe-demux -d inbox <stream 8>&-'
	head -c 800K saved >&8
	wait_until "${@:2}"
	kill_process demux
	exec 8>&-
}

create_small_sources() {
	mkdir -p inbox tree
	create_random_file small 900K
	cp small tree/
}

@test "failures leave one partial file, whichever kind and temporary name each has" {
	create_small_sources
	kill_receiver_of small has_size inbox/x.partial 1
	kill_receiver_of tree has_hidden_partial inbox 1 /small
	assert_equal "$(find inbox -mindepth 1 -maxdepth 1 -printf %y)" d
	echo mine >inbox/x.partial
	kill_receiver_of small has_hidden_partial inbox 500000
	rm inbox/x.partial
	kill_receiver_of small has_size inbox/x.partial 1
	assert_files inbox x.partial
	vpipe-demux -d inbox <saved
	cmp small inbox/x
	assert_files inbox x
}

# kill_at_system_call NAME [STRACE_OPTION]...: kills a receiver of `saved` as it enters that call.
kill_at_system_call() {
	run -137 strace -f -o /dev/null -e "inject=$1:signal=KILL" "${@:2}" \
		vpipe-demux -d inbox <saved
}

@test "a kill while the mark is set or removed leaves nothing that stays" {
	require_strace
	create_small_sources
	vpipe-mux x=small >saved
	for arguments in fsetxattr fremovexattr 'renameat2 -P x.partial' 'renameat2 -P x'; do
		# shellcheck disable=SC2086
		kill_at_system_call $arguments
		vpipe-mux --resume --via 'vpipe-demux -d inbox' x=small
		cmp small inbox/x
		assert_files inbox x
		assert_equal "$(getfattr -d inbox/x)" ''
		rm inbox/x
	done
}

@test "a hidden partial file is found again if its receiver had to create the directory" {
	create_small_sources
	vpipe-mux x=tree >saved
	mkfifo stream
	exec 8<>stream
	start_background demux sh -c 'exec vpipe-demux -d new/.//inbox/ <stream 8>&-'
	head -c 800K saved >&8
	wait_until has_hidden_partial new/inbox 1 /small
	kill_process demux
	vpipe-demux -d new/inbox <saved
	assert_equal "$(ls -A new/inbox)" x
}

@test "the name of a hidden partial file is reserved, and a delivered copy of one is left alone" {
	create_small_sources
	kill_receiver_of tree has_hidden_partial inbox 1 /small
	name=$(ls -A inbox)
	for source in small tree; do
		vpipe-mux "$name=$source" >saved
		run -1 vpipe-demux -f -d inbox <saved
		assert_output --partial "inbox/$name: the name is reserved"
	done
	vpipe-mux inbox | vpipe-demux -d out
	vpipe-mux x=tree .x.vpipe-partial=small | vpipe-demux -d out/inbox
	assert_equal "$(LC_ALL=C ls -A out/inbox)" "$name"$'\n.x.vpipe-partial\nx'
}

@test "a partial file that another receiver is writing is left alone" {
	start_background first vpipe-mux --via 'vpipe-demux -f -d out' data="$GATED_SOURCE"
	wait_until has_size out/data.partial $MEGABYTE
	send_data
	assert_sent_rest 0
	touch go
	wait_for_exit first
	cmp data out/data
	assert_files out data
}

# has_partial_count COUNT: counts the hidden partial files that have data, and so have been locked.
has_partial_count() { (($(find inbox -name '.vpipe-*.partial' -size +0 | wc -l) == $1)); }

@test "the partial file of a killed receiver is removed after concurrent ones have finished" {
	create_small_sources
	for count in 0 1 2; do
		start_background "mux$count" vpipe-mux --via 'vpipe-demux -f -d inbox' x="$GATED_SOURCE"
		wait_until has_size inbox/x.partial $MEGABYTE
		wait_until has_partial_count $count
	done
	kill_receiver_of small has_partial_count 3
	touch go
	for count in 0 1 2; do wait_for_exit "mux$count"; done
	has_partial_count 1
	echo line >tiny
	vpipe-mux x=tiny | vpipe-demux -f -d inbox
	assert_files inbox x
}

@test "the wait for the digest is the reason in the status line" {
	start_background first "${GATED_MUX[@]}" --resume --via 'vpipe-demux -d out' data
	wait_until has_size out/data.partial 1
	start_demux -d out
	start_mux --resume data
	wait_until has_waited_for_digest
}

has_waited_for_digest() {
	[[ -n $(ss -Htn state established "sport = :$PORT") ]] &&
		status_line_matches demux 'the digest of the kept part'
}

@test "subscribers of a relay continue from the shortest prefix that they have" {
	create_random_file data 24M
	start_relay a
	keep_prefix one/data 22M
	keep_prefix two/data 20M
	mkdir three
	cp data three/
	for name in one two three; do
		start_subscriber "$name" a -d "$name"
	done
	vpipe-mux --resume --expect 3 -c ./a.sock data 2>mux.err
	assert_text mux.err 'continuing after 20M'
	for name in one two three; do
		wait_for_exit "$name"
		cmp data "$name/data"
		assert_files "$name" data
	done
}

@test "subscribers of a relay continue from trees that differ" {
	mkdir tree one two
	for name in a b c d; do create_random_file tree/$name 4M; done
	cp -a tree one/data
	cp -a tree two/data
	flip_byte one/data/a 0
	flip_byte two/data/c $((2 * MEGABYTE))
	start_relay a
	for name in one two; do
		start_subscriber "$name" a -f -d "$name"
	done
	vpipe-mux --resume --expect 2 --trace sent.pcap -c ./a.sock data=tree 2>mux.err
	assert_text mux.err 'continuing with what differs'
	(($(get_sent_bytes) < 12 * MEGABYTE))
	for name in one two; do
		wait_for_exit "$name"
		diff -r tree "$name/data"
	done
}

@test "a subscriber with a command makes a relay's pipe start again" {
	start_relay a
	keep_prefix one/data 2M
	start_subscriber one a -d one
	start_subscriber two a data=exec:'cat >copy'
	vpipe-mux --resume --expect 2 -c ./a.sock data
	cmp data one/data
	cmp data copy
	assert_files one data
}

@test "vpipe-dump shows a continued pipe, and does not extract it" {
	keep_prefix out/data 2M
	send_data
	run -0 vpipe-dump -r sent.pcap
	assert_line --regexp 'kept=2097152 hashed=2097152'
	assert_line --regexp 'SEEK.* source_offset=2097152'
	run -0 vpipe-dump --summary -r sent.pcap
	assert_line --regexp 'data .* complete, [0-9.]+M more was kept'
	run -1 vpipe-dump --extract extracted -r sent.pcap
	assert_output --partial 'not extracted: the pipe continues an earlier transfer'
	assert_absent extracted/data
}
