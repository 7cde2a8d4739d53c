#!/usr/bin/env bats
# Invalid command lines: exit status 2, one line that names the error, and no side effect.

load link

assert_rejected() { # TEXT COMMAND...
	run -2 --separate-stderr timeout "$WAIT_TIMEOUT_SECONDS" "${@:2}" </dev/null
	assert_output ''
	[[ ${stderr-} == "$2: "*"$1"* && ${stderr-} != *$'\n'* ]] || fail "${*:2}: ${stderr-}"
}

@test "--help and --version go to stdout" {
	for program in vpipe-mux vpipe-demux; do
		for option in -h --help -V --version; do
			run -0 --separate-stderr "$program" "$option"
			assert_output --partial "$program"
			assert_equal "${stderr-}" ''
		done
	done
}

@test "vpipe-dump --help describes --key and -v for that program" {
	run -0 vpipe-dump --help
	assert_line --regexp '^ +--key FILE +decrypt '
	assert_line --regexp '^ +-v, --verbose +print frames even with --extract'
}

@test "the error for an invalid option or value quotes it" {
	assert_rejected --bogus vpipe-mux --bogus
	assert_rejected -d vpipe-mux -d out
	assert_rejected --timeout vpipe-demux --timeout
	for option in --timeout=soon --timeout=-1 --portion=0 --portion=1kfoo \
		--window=1M,0 --queue=1,2 --overflow=drop --memory=1 --block-timeout=1,x \
		--compress=10 --id=me --node=a/b --expect=1,2; do
		assert_rejected "${option#*=}" vpipe-mux "$option" data
	done
}

@test "the error for an unknown option suggests the intended one" {
	assert_rejected 'did you mean --timeout?' vpipe-mux --timout=3
	assert_rejected 'did you mean --key?' vpipe-demux --kye key
	assert_rejected '--replies or --resume or --report' vpipe-mux --re
	assert_rejected 'but for vpipe-demux or mcast-recv' vpipe-mux --directory out
	assert_rejected 'but for vpipe-mux or mcast-send' vpipe-demux -z
	assert_rejected 'two dashes: --directory' vpipe-demux -directory out
}

@test "an option value that is missing, or lacks its =, is not misparsed" {
	assert_rejected 'write --directory=--force' vpipe-demux -d --force
	assert_rejected 'write --resume=5m' vpipe-mux --resume 5m --via 'touch connected' data
	assert_rejected 'write --lines=log' vpipe-mux --lines log app=data
	assert_rejected /dev/stdout vpipe-mux --report - data
	assert_files . data
	touch 9
	vpipe-mux -z 9 --report=-r | vpipe-demux 9=received
	assert_files . -r 9 data received
}

@test "a report, a trace or a plot never overwrites an input file" {
	create_key key
	cksum data key >before
	assert_rejected 'would overwrite' vpipe-mux --report data ./data
	assert_rejected 'would overwrite' vpipe-mux --trace key --key key --via false data
	assert_rejected 'would overwrite' vpipe-dump -r data --svg data
	run -2 sh -c 'vpipe-demux --trace data <data'
	cksum data key | cmp - before
}

@test "a report cannot have the path of a sink or of a nonexistent source" {
	assert_rejected 'would overwrite' vpipe-demux --report new data=./new </dev/null
	assert_rejected 'would overwrite' vpipe-mux --report new new
	assert_absent new
}

@test "a report to /dev/stderr preserves the file's contents and the error messages" {
	echo old >log
	run -1 sh -c 'vpipe-mux --report /dev/stderr absent 2>>log >saved'
	assert_equal "$(head -n 1 log)" old
	run -1 sh -c 'vpipe-mux --report /dev/stderr absent 2>log >saved'
	assert_text log '^vpipe-mux: absent: .*No such file or directory$'
	assert_text log '^\{"name":"absent".*\}$'
}

@test "a key that is passed instead of its path is not echoed" {
	create_key key
	assert_rejected 'not the key itself' vpipe-mux --key "$(<key)" --via false data
	[[ ${stderr-} != *"$(<key)"* ]]
	VPIPE_KEY_FILE=gone assert_rejected 'VPIPE_KEY_FILE: cannot read the key gone' vpipe-demux
}

@test "the error for a port that is in use suggests a remedy" {
	start_demux
	run -1 vpipe-demux -l "$PORT"
	assert_output --regexp "localhost:$PORT: .*in use.*choose another port"
}

@test "the error for an invalid address quotes it" {
	for address in 0 65536 host host: :7000 me@host:22 tcp://host:7000 :: '[::1' \
		'[::1]7000' "/$(printf 'x%.0s' {1..200})"; do
		assert_rejected "$address" vpipe-mux -c "$address" data
		assert_rejected "$address" vpipe-demux "x=connect:$address"
	done
}

@test "invalid sources are rejected" {
	assert_rejected 'named data' vpipe-mux data ./data
	assert_rejected 'named stdout' vpipe-mux stdout=data -- true
	assert_rejected empty vpipe-mux =data
	assert_rejected .. vpipe-mux ..=data
	assert_rejected 255 vpipe-mux "$(printf 'n%.0s' {1..256})=data"
	assert_rejected missing vpipe-mux x=exec:
	assert_rejected two-way vpipe-mux x=connect:1
	assert_rejected 'needs a name' vpipe-mux exec:'dd if=data'
	assert_rejected two-way vpipe-mux x=listen:1
	assert_rejected stdin vpipe-mux a=- b=-
	assert_rejected stdin vpipe-mux --stdio x=-
	assert_rejected --fd vpipe-mux --fd 3=x data
	assert_rejected --fd vpipe-mux --fd 1=x -- true
	assert_rejected --best-effort vpipe-mux --best-effort data data
}

@test "invalid sinks are rejected" {
	assert_rejected PATTERN=SINK vpipe-demux out
	assert_rejected PATTERN=SINK vpipe-demux exec:'dd of=out'
	assert_rejected 'use vpipe-mux to send a file' vpipe-demux data
	assert_rejected 'db: an earlier' vpipe-demux db=out log=log db=copy
	assert_rejected 'db: an earlier' vpipe-demux 'd*=out' db=copy
	assert_rejected HOME vpipe-demux '*=~/out'
	assert_rejected source mcast-recv -i lo 239.1.1.1:1 x=listen:1
	assert_rejected stdout vpipe-demux --stdio x=-
	assert_rejected --tag vpipe-demux --tag -d out
	assert_rejected --append vpipe-demux -f -a -d out
	assert_rejected --by-node vpipe-demux --by-node
	assert_absent out
}

@test "options that need another kind of link are refused" {
	assert_rejected -c vpipe-mux -c 1 -l 2 data
	assert_rejected --resume vpipe-mux --resume data
	assert_rejected --resume vpipe-demux --resume -l 1
	assert_rejected --group chan-relay -l ./socket --min-rate 1M
	assert_rejected --replies vpipe-mux --replies out data
}
