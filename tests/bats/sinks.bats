#!/usr/bin/env bats
# The sinks of vpipe-demux.
# shellcheck disable=SC2016 # commands expand their own variables

load link

@test "the first matching pattern selects the sink, and -d is the fallback" {
	vpipe-mux a.log=exec:'echo a' b.log=exec:'echo b' data |
		vpipe-demux 'a*=first' '*.log=-' -d rest >second
	assert_equal "$(cat first second)" $'a\nb'
	assert_files rest data
}

@test "a file is replaced only once it is complete, and keeps its mode" {
	echo old >out
	chmod 640 out
	start_demux x=out
	start_mux "x=$GATED_SOURCE"
	wait_until has_size out.partial 1
	assert_equal "$(<out) $(stat -c %a out.partial | cut -c 3)" 'old 0'
	touch go
	wait_for_both_exits
	cmp data out
	assert_equal "$(stat -c %a out)" 640
	assert_absent out.partial
}

@test "a temporary name collides with no file or pipe, and fits NAME_MAX" {
	local long
	long=$(printf 'n%.0s' {1..255})
	mkdir out
	echo mine >out/b.partial
	vpipe-mux a=data a.partial=exec:'echo other' b=data "$long=data" | vpipe-demux -d out
	assert_files out a a.partial b b.partial "$long"
	cmp data out/a
	assert_equal "$(cat out/a.partial out/b.partial)" $'other\nmine'
}

@test "a device, a descriptor, or a link to a file is written and not replaced" {
	echo old >real
	ln -s real link
	vpipe-mux a=data b=data c=data | vpipe-demux a=/dev/null b=/dev/fd/7 c=link 7>seven
	assert [ -c /dev/null ]
	assert [ -L link ]
	cmp data seven
	cmp data real
}

@test "in -d an existing file fails the pipe, unless --force or --append" {
	mkdir out
	echo old >out/x
	vpipe-mux x=exec:'echo new' >saved
	run -1 vpipe-demux -d out <saved
	assert_output --regexp 'x: .*already exists.*--force'
	assert_equal "$(<out/x)" old
	vpipe-demux -a -d out <saved
	assert_equal "$(<out/x)" $'old\nnew'
	vpipe-demux -f -d out <saved
	assert_equal "$(<out/x)" new
}

@test "a pipe that fails appends nothing" {
	mkdir out
	echo old >out/x
	run -1 sh -c "vpipe-mux x=exec:'cat data; false' | vpipe-demux -a -d out"
	assert_equal "$(head -c 100 out/x)" old
}

@test "-d follows no symbolic link" {
	mkdir out elsewhere
	echo safe >elsewhere/x
	ln -s ../elsewhere/x out/x
	ln -s ../elsewhere/x out/x.partial
	ln -s ../elsewhere out/node
	vpipe-mux --node node x=data >saved
	run -1 vpipe-demux -a -d out <saved
	assert_output --partial 'out/x is a symbolic link'
	vpipe-demux -f -d out <saved
	cmp data out/x
	run -1 vpipe-demux -f --by-node -d out <saved
	assert_files elsewhere x
	assert_equal "$(head -c 100 elsewhere/x)" safe
}

@test "--by-node and --keep serve several senders at once" {
	start_demux -k --by-node -d out/deep
	start_mux --node slow "x=$GATED_SOURCE"
	wait_until has_size out/deep/slow/x.partial 1
	vpipe-mux -c "$PORT" --node quick x=data
	touch go
	wait_for_exit mux
	terminate_process demux
	cmp data out/deep/slow/x
	cmp data out/deep/quick/x
}

@test "a second pipe of a literal name follows the first, and replaces it only with --keep" {
	for word in one two; do vpipe-mux x=exec:"echo $word"; done >saved
	vpipe-demux x=out <saved
	assert_equal "$(xargs <out)" 'one two'
	start_demux -k x=out
	for word in three four; do vpipe-mux -c "$PORT" x=exec:"echo $word"; done
	assert_equal "$(<out)" four
}

@test "two senders of one name never share a file" {
	start_demux -k -f -d out
	start_mux "x=$GATED_SOURCE"
	wait_until has_size out/x.partial 1
	start_background other vpipe-mux -c "$PORT" x=exec:'echo other; touch go'
	wait_for_exit mux
	wait_for_exit other
	cmp -s data out/x || assert_equal "$(head -c 100 out/x)" other
	assert_files out x
}

@test "SIGHUP reopens appended files" {
	start_demux -a -d out
	start_mux -L log=exec:'echo one; wait-for-file go; echo two'
	wait_for_text out/log one
	mv out/log out/log.1
	send_signal HUP demux
	wait_until grep -q '^ShdPnd:.0*$' "/proc/$(get_pid demux)/status"
	touch go
	wait_for_both_exits
	assert_equal "$(<out/log.1) $(<out/log)" 'one two'
}

@test "a command runs for each pipe, and gets its name and node without shell expansion" {
	local name='$(touch pwned); `touch pwned` *'
	vpipe-mux --node 'a node' "$name=data" plain=data >saved
	vpipe-demux '*=exec:echo "$VPIPE_NODE:$VPIPE_NAME:$(wc -c)"' <saved | sort >shell
	vpipe-demux -- sh -c 'echo "$VPIPE_NODE:$VPIPE_NAME:$(wc -c)"' <saved | sort >direct
	assert_equal "$(<shell)" "a node:$name:3145728"$'\na node:plain:3145728'
	cmp shell direct
	assert_absent pwned
}

@test "a command that exits 1 after reading everything fails both ends" {
	start_demux x=exec:'cat >/dev/null; exit 1'
	start_mux x=data
	assert_both_fail 'x: .*status 1'
}

@test "a command that exits 0 without reading all input fails both ends" {
	start_demux x=exec:'head -c 1 >/dev/null'
	start_mux x=data
	assert_both_fail 'x: .*command'
}

@test "the command of a failed pipe never sees end of file" {
	start_demux x=exec:'(cat >received; touch committed) | cat'
	start_mux x=exec:'cat data; wait-for-file received; false'
	wait_for_both_exits 1
	wait_until have_all_processes_exited
	assert_absent committed
}

@test "where stdout is the link, a command's output goes to stderr" {
	run -0 --separate-stderr vpipe-mux --via 'vpipe-demux -- wc -c' data
	assert_equal "${stderr-}" 3145728
	run -1 vpipe-mux --via vpipe-demux data
	assert_output --partial 'stdout, which is the link'
}

@test "a pipe with no sink is an error, unless --only skips it" {
	vpipe-mux a=data b=data >saved
	run -1 vpipe-demux a=out <saved
	assert_output --regexp 'b: .*--only'
	cmp data out
	run -0 vpipe-demux --only a=out <saved
	assert_output ''
}

@test "a skipped or listed pipe is never confirmed" {
	run -1 vpipe-mux --via 'vpipe-demux --only a=out' a=data b=data
	assert_output --partial 'b: '
	start_demux -t
	start_mux data
	wait_for_exit mux 1
}

@test "a literal name that matches no pipe is an error, and a pattern is not" {
	vpipe-mux a=data >saved
	run -1 vpipe-demux a=out typo=other <saved
	assert_output --partial 'typo: '
	assert_absent other
	vpipe-demux a=out 'b*=other' <saved
}

@test "--list prints names, sizes and results, and writes nothing" {
	vpipe-mux data bad=exec:false $'tab\there=/dev/null' >saved || true
	run -1 --separate-stderr vpipe-demux --list <saved
	assert_line $'data\t3145728\tcomplete'
	assert_line $'bad\t0\tfailed'
	assert_line $'tab\\there\t0\tcomplete'
	assert_files . data saved
}

@test "byte pipes that share a sink are written sequentially, without interleaving" {
	local sources=(a=exec:'head -c 5M <(yes a)' b=exec:'head -c 5M <(yes b)')
	vpipe-mux "${sources[@]}" | vpipe-demux >one-way
	start_demux '*=two-way'
	start_mux "${sources[@]}"
	wait_for_both_exits
	for file in one-way two-way; do
		assert_equal "$(uniq -c "$file" | sort | xargs)" '2621440 a 2621440 b'
	done
}

@test "--whole starts no command for a pipe that fails" {
	vpipe-mux good=data bad=exec:'cat data; false' >saved || true
	run -1 vpipe-demux --whole '*=exec:cat >"$VPIPE_NAME"' <saved
	cmp data good
	assert_absent bad
}

@test "a reader that exits fails its pipe and closes the source, and other pipes complete" {
	mkfifo fifo
	start_background reader head -n 1 fifo
	start_demux endless=fifo data=out
	start_mux endless=exec:yes data
	assert_both_fail 'endless: '
	cmp data out
	wait_until have_all_processes_exited
}

@test "a reader may drain the second FIFO before it opens the first, in bounded memory" {
	local sources=(a=exec:'head -c 150M <(yes)' b=exec:'head -c 150M <(yes)')
	mkfifo first second connection
	for link in one-way two-way; do
		rm -f go
		start_background reader sh -c 'wc -c <second; wait-for-file go; wc -c <first'
		if [[ $link == two-way ]]; then
			start_demux a=first b=second
			start_mux "${sources[@]}"
		else
			start_background mux sh -c 'exec vpipe-mux "$@" >connection' \
				- "${sources[@]}"
			start_background demux vpipe-demux a=first b=second <connection
		fi
		wait_until has_lines reader.out 1
		is_sanitized || assert [ "$(get_peak_memory_kb demux)" -lt 80000 ]
		touch go
		wait_for_both_exits
		wait_for_exit reader
		assert_equal "$(xargs <reader.out)" '157286400 157286400'
	done
}

@test "--report has a line for each pipe at each end" {
	start_demux --node far --report received -d out
	start_mux --node near --report sent data $'bad "\n=exec:exit 4'
	wait_for_both_exits 1
	run -0 jq -c 'select(.name == "data") | [.node, .bytes, .result, .seconds >= 0]' sent received
	assert_output $'["far",3145728,"complete",true]\n["near",3145728,"complete",true]'
	run -0 jq -c 'select(.name == "bad \"\n") | [.result, (.reason | test("status 4"))]' sent \
		received
	assert_output $'["failed",true]\n["failed",true]'
	assert_equal "$(jq -r .uuid sent | sort)" "$(jq -r .uuid received | sort)"
}

@test "--replies returns the output of the sink command" {
	echo 'echo out; echo err >&2' >script
	vpipe-mux --replies answers --via 'vpipe-demux --node far job=exec:sh' job=script
	assert_equal "$(cat answers/far/job.stdout answers/far/job.stderr)" $'out\nerr'
	run -0 vpipe-mux --replies - --via 'vpipe-demux --node far job=exec:sh' job=script
	assert_line $'far\tout'
}

@test "long names that differ only at their end each keep their replies" {
	stem=$(printf %0254d 0)
	vpipe-mux --replies answers --via 'vpipe-demux --node far -- cat' \
		"${stem}1=exec:echo 1" "${stem}2=exec:echo 2"
	assert_equal "$(sort answers/far/*.stdout | xargs)" '1 2'
}

@test "a blocked sink on a one-way link is spooled, even with a message larger than the window" {
	mkfifo first second
	head -c 3000000 /dev/zero | tr '\0' x >long
	echo short >short
	vpipe-mux --lines long short >saved
	start_background demux sh -c 'exec vpipe-demux --window 100K long=first short=second <saved'
	timeout 20 cmp short second
	timeout 20 cmp long first
	wait_for_exit demux
}

@test "sink commands beyond the concurrency limit are queued" {
	mkdir in out
	(cd in && seq 100 | xargs touch)
	# shellcheck disable=SC2016
	(ulimit -n 64 && vpipe-mux in/* | vpipe-demux -- sh -c \
		'mkdir "out/$VPIPE_NAME"; ls out | wc -l >>counts
		sleep 0.02; rmdir "out/$VPIPE_NAME"')
	assert_equal "$(wc -l <counts)" 100
	assert [ "$(sort -n counts | tail -n 1)" -le 8 ]
}

@test "a nonexistent path under /dev is rejected, and not created as a file" {
	for path in /dev/no-such-disk /dev/mapper/no-such-volume; do
		run -1 vpipe-demux "image=$path" </dev/null
		assert_output --partial "cannot write $path: there is no such device"
	done
}
