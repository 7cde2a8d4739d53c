# shellcheck shell=bash
# A common interface to pairs of filters, for the topics that time a pipeline.

# shellcheck source=tests/bench/harness.bash
source "$(dirname "${BASH_SOURCE[0]}")/harness.bash"
require_programs pattern

# print_pipeline CONTENDER: a command that copies stdin to stdout, with $TAP in the middle of it.
print_pipeline() {
	local first=vpipe-mux second=vpipe-demux
	case $1 in
	vpipe) ;;
	vpipe-z) first+=' -z' ;;
	vpipe-lines | vpipe-null | vpipe-framed) first+=" --${1#vpipe-}" ;;
	vpipe-lines-z) first+=' --lines -z' ;;
	vpipe-whole) second+=' --whole' ;;
	vpipe-report) first+=' --report sent.json' second+=' --report received.json' ;;
	vpipe-trace) first+=' --trace sent.pcap' ;;
	cat) first=cat second=cat ;;
	tee) first='tee sent.copy' second=cat ;;
	gzip) first='gzip -1' second=gunzip ;;
	*) die "$1: no such pipeline" ;;
	esac
	echo "$first | ${TAP:+$TAP |} $second"
}

# A trial: $BYTES that do not compress, written $BLOCK at a time.
run_stream_trial() {
	measure_command "${BYTES:?}" \
		"pattern write $BYTES ${BLOCK:-} | $(print_pipeline "$1") | pattern check $BYTES"
}

# A trial: the file $INPUT.
run_copy_trial() {
	rm -f out
	measure_command "$(stat -c %s "$INPUT")" "<$INPUT $(print_pipeline "$1") >out"
	cmp "$INPUT" out
}

# repeat_file COUNT FILE
repeat_file() {
	local i
	for ((i = 0; i < $1; i++)); do
		cat "$2"
	done
}
