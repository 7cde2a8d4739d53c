#!/usr/bin/env bats
# Files that messages are written to: existing files, rotation, and descriptor limits.

load link

TWO_LINES='exec:echo one; wait-for-file go; echo two'

@test "a log that is renamed and compressed with no SIGHUP is opened again by its path" {
	start_demux -k -d out
	start_mux -L "log=$TWO_LINES"
	wait_for_text out/log one
	mv out/log out/log.1
	gzip out/log.1
	touch go
	wait_for_exit mux
	terminate_process demux
	assert_equal "$(zcat out/log.1.gz) $(<out/log)" 'one two'
}

@test "a log that is created again after a rotation keeps its restricted mode" {
	umask 022
	install -m 640 /dev/null log
	start_demux -k log=log
	start_mux -L "log=$TWO_LINES"
	wait_for_text log one
	mv log log.1
	touch go
	wait_for_exit mux
	terminate_process demux
	assert_equal "$(stat -c %a log) $(<log)" '640 two'
}

@test "a log follows its path when it is replaced, or its directory is renamed" {
	start_demux -d out other=other
	start_mux -L "log=$TWO_LINES" "other=$TWO_LINES"
	wait_for_text out/log one
	wait_for_text other one
	mv out old
	mv other other.1
	touch other go
	wait_for_both_exits
	assert_equal "$(<old/log), $(<out/log), $(<other.1), $(<other)" 'one, two, one, two'
}

@test "a log that is removed before its last messages are flushed fails the pipe" {
	start_demux_with_fault blocked-flush -k log=log
	start_mux -L log=exec:'echo one; wait-for-file go'
	wait_for_text log one
	rm log
	touch go may-flush
	wait_for_exit mux 1
	assert_text mux.err 'log: .*log was removed before its last messages were flushed'
}

@test "an idle log is flushed even without --resume" {
	start_demux_with_fault blocked-flush log=log
	start_mux -L "log=$TWO_LINES"
	wait_until test -e flushing
	assert_equal "$(<log)" one
}

@test "without --keep or --append, a file that is removed half-way fails the pipe" {
	start_demux -d out
	start_mux -L "log=$TWO_LINES"
	wait_for_text out/log one
	rm out/log
	touch go
	assert_both_fail 'log: .*out/log was removed during the transfer'
	assert_equal "$(<out/log)" two
}

@test "a retry does not append to the partial file of a failed attempt" {
	vpipe-mux -L log=exec:'seq 2; false' >first.vp || true
	vpipe-mux -L log=exec:'seq 4' >second.vp
	for sink in --directory=. log=log; do
		rm -f log
		run -1 vpipe-demux "$sink" <first.vp
		run -1 vpipe-demux "$sink" <second.vp
		assert_output --regexp 'log: .*log already exists .*--append.*--force'
		assert_equal "$(xargs <log)" '1 2'
		chmod 640 log
		vpipe-demux -f "$sink" <second.vp
		assert_equal "$(xargs <log) $(stat -c %a log)" '1 2 3 4 640'
		vpipe-demux -a "$sink" <second.vp
		assert_equal "$(xargs <log)" '1 2 3 4 1 2 3 4'
	done
}

@test "an existing file is refused before the first message" {
	mkdir out
	touch out/log
	start_demux -d out
	start_mux -L log=exec:'wait-for-file go'
	assert_both_fail 'log: .*out/log already exists'
}

@test "with --keep, messages are appended even under --force" {
	start_demux -k -f -d out
	for word in one two; do vpipe-mux -c "$PORT" -L log=exec:"echo $word"; done
	assert_equal "$(xargs <out/log)" 'one two'
}

@test "a source that fails before its first message neither creates nor replaces a file" {
	mkdir out
	echo old >out/kept
	local failing='exec:wait-for-file out/started; false'
	run -1 vpipe-mux -L --via 'vpipe-demux -f -d out' "kept=$failing" "new=$failing" \
		started=exec:echo
	assert_files out kept started
	assert_equal "$(<out/kept)" old
}

@test "a second message pipe of one name in one run is treated as a second byte pipe is" {
	for word in one two; do vpipe-mux -L log=exec:"echo $word"; done >saved
	run -1 vpipe-demux -d refused <saved
	vpipe-demux -f -d replaced <saved
	vpipe-demux log=followed <saved
	assert_equal "$(xargs <refused/log), $(xargs <replaced/log), $(xargs <followed)" \
		'one, two, one two'
}

@test "a path may be an empty file, and --append adds bytes to a path too" {
	touch log
	vpipe-mux -L log=exec:'echo one' | vpipe-demux log=log
	vpipe-mux log=exec:'echo two' | vpipe-demux -a log=log
	assert_equal "$(xargs <log)" 'one two'
}

@test "5,000 small files of lines are transferred with a limit of 1,024 descriptors" {
	mkdir in
	seq 5000 | split -l 1 -a 4 -d - in/
	(ulimit -n 1024 && vpipe-mux -L --via 'vpipe-demux -d out' in/*)
	diff -r in out
}

@test "idle logs release their descriptors when there are more logs than descriptors" {
	local sources=() name
	for name in {1..40}; do sources+=("$name=$TWO_LINES"); done
	start_background demux prlimit --nofile=64 vpipe-demux -l ./socket -d out
	start_background mux vpipe-mux -c ./socket --resume -L "${sources[@]}"
	for name in {1..40}; do wait_until test -s "out/$name"; done
	touch go
	wait_for_both_exits
	assert_equal "$(cat out/* | paste - - | uniq -c | xargs)" '40 one two'
}
