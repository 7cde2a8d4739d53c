#include "cli/option_table.h"

#include <limits.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "group/group_config.h"
#include "link/subflow_set.h"
#include "net/address.h"
#include "os/file_system.h"
#include "pipe/compressor.h"

constexpr uint64_t MIN_MEMORY_BYTES = 64 * KIB; /* the first pipes use that much in any case */
constexpr uint64_t DEFAULT_RESUME_NS = 10 * MINUTE;
constexpr uint64_t MAX_TIME_NS = 1000 * HOUR; /* the limit of the wire format */
constexpr int OPTION_COLUMN_WIDTH = 30;

#define TIME_SYNTAX "a time from 1ms to 1000h: a number of seconds, or with ms, s, min, h or d"

struct number_format {
	bool (*parse)(const char *text, uint64_t *value);
	uint64_t min, max;
	const char *description; /* follows "expected" */
};

static bool parse_time_or_off(const char *text, uint64_t *time_ns)
{
	*time_ns = NEVER;
	return strcmp(text, "off") == 0 ||
	       (units_parse_duration(text, time_ns) && *time_ns <= MAX_TIME_NS);
}

static const struct number_format size_format = {
	units_parse_size, 1, UINT64_MAX, "a size above 0, such as 4096, 64K, 10MB or 1GiB"
};
static const struct number_format memory_format = { units_parse_size, MIN_MEMORY_BYTES, UINT64_MAX,
						    "a size of at least 64K, such as 256M" };
static const struct number_format cache_format = { units_parse_size, MIN_REPAIR_CACHE_SIZE,
						   UINT64_MAX,
						   "a size of at least 64K, such as 256M" };
static const struct number_format datagram_format = { units_parse_size, MIN_DATAGRAM_SIZE,
						      MAX_DATAGRAM_SIZE,
						      "a size from 256 to 9000 bytes" };
static const struct number_format rate_format = {
	units_parse_rate, 1, UINT64_MAX,
	"bytes per second, such as 20M or 20MB, or bits, such as 100mbit"
};
static const struct number_format count_format = { units_parse_count, 1, UINT64_MAX,
						   "an integer above 0" };
static const struct number_format receivers_format = { units_parse_count, 0, UINT32_MAX,
						       "a number of receivers" };
static const struct number_format second_count_format = {
	units_parse_count, 1, UINT32_MAX, "an integer from 1 to 4294967295 after the comma"
};
static const struct number_format parallel_format = { units_parse_count, 1, MAX_SUBFLOWS,
						      "a number of connections from 1 to 64" };
static const struct number_format level_format = { units_parse_count, 1, COMPRESS_LEVEL_MAX,
						   "a level from 1 to 9" };
static const struct number_format ttl_format = { units_parse_count, 0, UINT8_MAX,
						 "an integer from 0 to 255" };
static const struct number_format port_format = {
	units_parse_count, 1, UINT16_MAX,
	"a UDP port from 1 to 65535; the DHT always uses every interface"
};
static const struct number_format time_format = { units_parse_duration, MILLISECOND, MAX_TIME_NS,
						  TIME_SYNTAX };
static const struct number_format resume_format = { units_parse_duration, MILLISECOND, MAX_TIME_NS,
						    "forever, or " TIME_SYNTAX };
static const struct number_format block_timeout_format = { parse_time_or_off, MILLISECOND, NEVER,
							   "off, or " TIME_SYNTAX };

static struct error *check_value(bool is_valid, const char *description)
{
	return is_valid ? nullptr : USAGE_ERROR("expected %s", description);
}

static struct error *parse_number(const char *text, const struct number_format *format,
				  uint64_t *value)
{
	return check_value(format->parse(text, value) && *value >= format->min &&
				   *value <= format->max,
			   format->description);
}

/* Parses "FIRST" or "FIRST,SECOND". Without a comma, `*second` is not modified. */
static struct error *parse_pair(const char *text, const struct number_format *first_format,
				uint64_t *first, const struct number_format *second_format,
				uint64_t *second)
{
	const char *comma = strchrnul(text, ',');
	char *first_text = text_copy_prefix(text, (size_t)(comma - text));
	struct error *error = parse_number(first_text, first_format, first);

	free(first_text);
	return error || !*comma ? error : parse_number(comma + 1, second_format, second);
}

static struct error *add_kind_rule(struct options *options, const char *pattern,
				   enum pipe_kind kind)
{
	ARRAY_APPEND(options->kind_rules, options->kind_rule_count,
		     (struct kind_rule){ pattern ? pattern : "*", kind });
	return nullptr;
}

static struct error *parse_lines(struct options *options, const char *pattern)
{
	return add_kind_rule(options, pattern, PIPE_LINES);
}

static struct error *parse_null(struct options *options, const char *pattern)
{
	return add_kind_rule(options, pattern, PIPE_NULL);
}

static struct error *parse_framed(struct options *options, const char *pattern)
{
	return add_kind_rule(options, pattern, PIPE_FRAMED);
}

static struct error *parse_compress(struct options *options, const char *level)
{
	options->compression_level = COMPRESS_LEVEL_DEFAULT;
	return level ? parse_number(level, &level_format, &options->compression_level) : nullptr;
}

static struct error *parse_expect(struct options *options, const char *counts)
{
	uint64_t expected_count = 0, quorum = 0;
	struct error *error = parse_pair(counts, &receivers_format, &expected_count,
					 &second_count_format, &quorum);

	options->has_expect = true;
	options->expected_count = (uint32_t)expected_count;
	options->quorum = (uint32_t)quorum;
	return error ? error : check_value(quorum <= expected_count, "N,MIN with MIN from 1 to N");
}

static struct error *add_link(struct options *options, enum link_spec_kind kind, const char *text)
{
	ARRAY_APPEND(options->links, options->link_count, (struct link_spec){ kind, text });
	return kind == LINK_CONNECT || kind == LINK_LISTEN
		       ? address_parse(text, &(struct address){})
		       : nullptr;
}

static struct error *parse_connect(struct options *options, const char *address)
{
	return add_link(options, LINK_CONNECT, address);
}

static struct error *parse_listen(struct options *options, const char *address)
{
	return add_link(options, LINK_LISTEN, address);
}

static struct error *parse_via(struct options *options, const char *command)
{
	return command[0] ? add_link(options, LINK_VIA, command)
			  : USAGE_ERROR("the command is missing");
}

static struct error *parse_stdio(struct options *options, const char *)
{
	return add_link(options, LINK_ON_STDIO, nullptr);
}

static struct error *parse_resume(struct options *options, const char *time)
{
	options->resume_timeout_ns = time ? NEVER : DEFAULT_RESUME_NS;
	if (!time || strcmp(time, "forever") == 0)
		return nullptr;
	return parse_number(time, &resume_format, &options->resume_timeout_ns);
}

/* For an upper bound on a buffer's size. A plain conversion wraps 4G to 0 on a 32-bit machine. */
static size_t saturate_size(uint64_t bytes)
{
	return (size_t)MIN(bytes, SSIZE_MAX);
}

static struct error *parse_portion(struct options *options, const char *sizes)
{
	uint64_t read_size = 0, write_size = 0;
	struct error *error =
		parse_pair(sizes, &size_format, &read_size, &size_format, &write_size);

	/* The value is an upper bound, and a read larger than a frame gains nothing. */
	options->limits.read_size = MIN(saturate_size(read_size), FRAME_MAX_DATA_SIZE);
	options->limits.write_size = saturate_size(write_size ? write_size : read_size);
	return error;
}

static struct error *parse_queue(struct options *options, const char *size)
{
	uint64_t bytes = 0;
	struct error *error = parse_number(size, &size_format, &bytes);

	options->limits.max_queue_bytes = saturate_size(bytes);
	return error;
}

static struct error *parse_window(struct options *options, const char *limits)
{
	return parse_pair(limits, &size_format, &options->limits.window_bytes, &second_count_format,
			  &options->limits.window_messages);
}

static struct error *parse_overflow(struct options *options, const char *policy)
{
	bool is_close = strcmp(policy, "close") == 0;

	options->limits.overflow_policy = is_close ? OVERFLOW_CLOSE : OVERFLOW_WAIT;
	return check_value(is_close || strcmp(policy, "wait") == 0, "wait or close");
}

static struct error *parse_block_timeout(struct options *options, const char *times)
{
	struct limits *limits = &options->limits;
	uint64_t out_ns = 0;
	struct error *error = parse_pair(times, &block_timeout_format, &limits->block_in_timeout_ns,
					 &block_timeout_format, &out_ns);

	options->has_block_timeout = true;
	limits->block_out_timeout_ns = out_ns ? out_ns : limits->block_in_timeout_ns;
	return error;
}

static struct error *parse_timeout(struct options *options, const char *time)
{
	struct error *error = parse_number(time, &time_format, &options->limits.timeout_ns);

	options->limits.idle_timeout_ns = options->limits.timeout_ns;
	return error;
}

static struct error *parse_node(struct options *options, const char *name)
{
	options->node_name = name;
	return name_validate(name);
}

static struct error *parse_id(struct options *options, const char *uuid)
{
	return check_value(id_parse(uuid, &options->node_id) && !id_is_nil(&options->node_id),
			   "a UUID, as from uuidgen");
}

static struct error *parse_bootstrap(struct options *options, const char *text)
{
	struct address address;
	struct error *error = address_parse(text, &address);

	string_list_append(&options->bootstrap_addresses, text);
	return error ? error
		     : check_value(address.kind != ADDRESS_UNIX,
				   "HOST:PORT of another relay's --dht");
}

static struct error *parse_status(struct options *options, const char *address)
{
	options->status_address = address;
	return address_parse(address, &(struct address){});
}

constexpr unsigned SENDERS = PROGRAM_MUX | PROGRAM_SEND;
constexpr unsigned RECEIVERS = PROGRAM_DEMUX | PROGRAM_RECV;
constexpr unsigned FILTERS = SENDERS | RECEIVERS;
constexpr unsigned LINK_PROGRAMS = PROGRAM_MUX | PROGRAM_DEMUX | PROGRAM_RELAY;
constexpr unsigned GROUP_PROGRAMS = PROGRAM_SEND | PROGRAM_RECV | PROGRAM_RELAY;
constexpr unsigned GROUP_SENDERS = PROGRAM_SEND | PROGRAM_RELAY;
constexpr unsigned TRANSFER_PROGRAMS = FILTERS | PROGRAM_RELAY;
constexpr unsigned NETWORK_PROGRAMS = TRANSFER_PROGRAMS | PROGRAM_FANOUT;
constexpr unsigned ALL_PROGRAMS = NETWORK_PROGRAMS | PROGRAM_DUMP;

#define HEADING(programs, title)                                                                   \
	{ .program_mask = (programs), .type = OPTION_HEADING, .help = (title) }
#define FIELD(type, field) type, offsetof(struct options, field), nullptr, nullptr
#define FLAG(field) FIELD(OPTION_FLAG, field)
#define TEXT(field) FIELD(OPTION_TEXT, field)
#define PATH(field) FIELD(OPTION_PATH, field)
#define OUTPUT(field) FIELD(OPTION_OUTPUT, field)
#define STRING_LIST(field) FIELD(OPTION_STRING_LIST, field)
#define NUMBER(field, format) OPTION_NUMBER, offsetof(struct options, field), &(format), nullptr
#define CUSTOM(function) OPTION_CUSTOM, 0, nullptr, function
#define CUSTOM_LIST(function) OPTION_CUSTOM_LIST, 0, nullptr, function

const struct option_row option_table[] = {
	HEADING(PROGRAM_FANOUT, "Hosts"),
	{ "hosts", 'w', "HOSTS", PROGRAM_FANOUT, STRING_LIST(fanout.host_patterns),
	  "run on HOSTS, such as web[01-12,20],admin@db1" },
	{ "hostfile", 0, "FILE", PROGRAM_FANOUT, STRING_LIST(fanout.host_files),
	  "run on the hosts in FILE, one to a line" },
	{ "ssh", 0, "COMMAND", PROGRAM_FANOUT, TEXT(fanout.ssh_command),
	  "log in with COMMAND (ssh)" },
	{ "fanout", 'f', "N", PROGRAM_FANOUT, NUMBER(fanout.max_login_count, count_format),
	  "at most N logins in progress at one time (32)" },
	{ "agent", 0, nullptr, PROGRAM_FANOUT, FLAG(fanout.is_agent),
	  "serve as the remote end, which ssh starts" },

	HEADING(SENDERS | PROGRAM_FANOUT, "Sending"),
	{ "no-input", 'n', nullptr, PROGRAM_FANOUT, FLAG(fanout.no_input),
	  "send no input (the default on a terminal)" },
	{ "lines", 'L', "[=PATTERN]", SENDERS, CUSTOM_LIST(parse_lines),
	  "send matching pipes (or all) as lines" },
	{ "null", '0', "[=PATTERN]", SENDERS, CUSTOM_LIST(parse_null),
	  "likewise, as NUL-terminated messages" },
	{ "framed", 0, "[=PATTERN]", SENDERS, CUSTOM_LIST(parse_framed),
	  "likewise, as messages with a 4-byte length" },
	{ "best-effort", 0, "PATTERN", SENDERS, STRING_LIST(best_effort_patterns),
	  "let matching pipes drop messages, not block" },
	{ "compress", 'z', "[=LEVEL]", SENDERS | PROGRAM_FANOUT, CUSTOM(parse_compress),
	  "compress with deflate, level 1 (fastest) to 9" },
	{ "expect", 0, "N[,MIN]", SENDERS, CUSTOM(parse_expect),
	  "wait for N receivers, or MIN at the timeout" },
	{ "replies", 0, "DIR|-", SENDERS, PATH(reply_path), "collect the output of sink commands" },
	{ "fd", 0, "N=NAME", SENDERS, STRING_LIST(command_fds),
	  "also send descriptor N of COMMAND" },

	HEADING(RECEIVERS, "Receiving"),
	{ "directory", 'd', "DIR", RECEIVERS, PATH(directory), "write each pipe to DIR/NAME" },
	{ "by-node", 0, nullptr, RECEIVERS, FLAG(by_node),
	  "write each pipe to DIR/NODE/NAME instead" },
	{ "force", 'f', nullptr, RECEIVERS, FLAG(force), "replace files that exist in DIR" },
	{ "append", 'a', nullptr, RECEIVERS, FLAG(append),
	  "append to files, as messages do with -k" },
	{ "tag", 0, nullptr, RECEIVERS, FLAG(tag), "write lines to stdout after NAME and a tab" },
	{ "whole", 0, nullptr, RECEIVERS, FLAG(whole), "buffer each pipe until it is complete" },
	{ "list", 't', nullptr, RECEIVERS, FLAG(list), "print each pipe's name, size and result" },
	{ "only", 0, nullptr, RECEIVERS, FLAG(only), "skip pipes that have no sink" },
	{ "keep", 'k', nullptr, RECEIVERS, FLAG(keep), "keep serving senders until a signal" },

	HEADING(LINK_PROGRAMS, "Links"),
	{ "connect", 'c', "ADDR", LINK_PROGRAMS, CUSTOM_LIST(parse_connect),
	  "connect to PORT, HOST:PORT or a socket path" },
	{ "listen", 'l', "ADDR", LINK_PROGRAMS, CUSTOM_LIST(parse_listen),
	  "accept a link on ADDR" },
	{ "via", 0, "COMMAND", LINK_PROGRAMS, CUSTOM_LIST(parse_via),
	  "link through a command, such as ssh" },
	{ "stdio", 0, nullptr, LINK_PROGRAMS, CUSTOM_LIST(parse_stdio),
	  "link through stdin and stdout" },
	{ "resume", 0, "[=TIME]", LINK_PROGRAMS, CUSTOM(parse_resume),
	  "reconnect a lost link for TIME (10m) or forever" },
	{ "parallel", 'P', "N", LINK_PROGRAMS, NUMBER(parallel_count, parallel_format),
	  "spread the link over up to N connections" },
	{ "no-compress", 0, nullptr, TRANSFER_PROGRAMS, FLAG(no_compress), "forbid compression" },

	HEADING(GROUP_PROGRAMS, "Groups"),
	{ "interface", 'i', "INTERFACE", GROUP_PROGRAMS, TEXT(interface),
	  "use INTERFACE; lo stays on this machine" },
	{ "min-rate", 0, "RATE", GROUP_SENDERS, NUMBER(min_rate, rate_format),
	  "drop a receiver that is slower than RATE" },
	{ "resume", 0, nullptr, PROGRAM_SEND, FLAG(should_resume_group),
	  "continue after the data that receivers have kept" },
	{ "cache", 0, "SIZE", GROUP_PROGRAMS, NUMBER(cache_bytes, cache_format),
	  "memory for retransmissions (64M)" },
	{ "ttl", 0, "N", GROUP_PROGRAMS, NUMBER(ttl, ttl_format),
	  "hop limit (1, which crosses no router)" },
	{ "datagram", 0, "SIZE", GROUP_PROGRAMS, NUMBER(datagram_size, datagram_format),
	  "maximum UDP payload (1470, or less by the MTU)" },

	HEADING(PROGRAM_RELAY, "Relays"),
	{ "group", 0, "GROUP[%INTERFACE]", PROGRAM_RELAY, STRING_LIST(groups),
	  "relay to and from this group" },
	{ "dht", 0, "PORT", PROGRAM_RELAY, NUMBER(dht_port, port_format),
	  "find relays through a DHT node on this UDP port" },
	{ "bootstrap", 0, "ADDR", PROGRAM_RELAY, CUSTOM_LIST(parse_bootstrap),
	  "join the DHT through this node" },
	{ "status", 0, "ADDR", PROGRAM_RELAY, CUSTOM(parse_status),
	  "show a running relay's links, routes and pipes" },
	{ "json", 0, nullptr, PROGRAM_RELAY, FLAG(json), "print the status as JSON" },
	{ "dot", 0, nullptr, PROGRAM_RELAY, FLAG(dot), "print the status as a Graphviz graph" },

	HEADING(NETWORK_PROGRAMS,
		"Limits (SIZE as 64K, 10MB or 1GiB; TIME as 250ms, 30s, 2min, 1h or 1d)"),
	{ "rate", 0, "RATE", NETWORK_PROGRAMS, NUMBER(rate, rate_format),
	  "maximum send rate, such as 20M or 100mbit" },
	{ "portion", 0, "SIZE[,OUT]", TRANSFER_PROGRAMS, CUSTOM(parse_portion),
	  "maximum size of one read, and of one write" },
	{ "window", 0, "SIZE[,COUNT]", TRANSFER_PROGRAMS, CUSTOM(parse_window),
	  "receive window in bytes, and in messages" },
	{ "queue", 0, "SIZE", TRANSFER_PROGRAMS, CUSTOM(parse_queue),
	  "maximum send queue of each pipe" },
	{ "overflow", 0, "wait|close", TRANSFER_PROGRAMS, CUSTOM(parse_overflow),
	  "action when the send queue is full (wait)" },
	{ "memory", 0, "SIZE", NETWORK_PROGRAMS, NUMBER(memory_bytes, memory_format),
	  "memory for all data in flight (64M)" },
	{ "spool", 0, "SIZE", FILTERS | PROGRAM_FANOUT, NUMBER(spool_bytes, size_format),
	  "disk space for buffering blocked pipes (4G)" },
	{ "block-timeout", 0, "TIME[,OUT]", TRANSFER_PROGRAMS, CUSTOM(parse_block_timeout),
	  "fail a pipe that is blocked for TIME, or off" },
	{ "timeout", 0, "TIME", NETWORK_PROGRAMS, CUSTOM(parse_timeout),
	  "timeout for an absent or silent peer (30s)" },

	HEADING(PROGRAM_DUMP, "Input"),
	{ "read", 'r', "FILE", PROGRAM_DUMP, PATH(dump.path),
	  "read pcap, pcapng or a saved stream (stdin)" },
	{ "interface", 'i', "INTERFACE", PROGRAM_DUMP, TEXT(dump.interface),
	  "capture on INTERFACE, which may be any" },
	{ "count", 'c', "COUNT", PROGRAM_DUMP, NUMBER(dump.max_frame_count, count_format),
	  "stop after COUNT frames" },

	HEADING(PROGRAM_DUMP, "Output"),
	{ "summary", 0, nullptr, PROGRAM_DUMP, FLAG(dump.summary),
	  "print totals, losses and wait times" },
	{ "json", 0, nullptr, PROGRAM_DUMP, FLAG(dump.json), "print one JSON object per line" },
	{ "hex", 'x', nullptr, PROGRAM_DUMP, FLAG(dump.hex), "show payloads" },
	{ "extract", 0, "DIR", PROGRAM_DUMP, PATH(directory), "write each pipe to DIR/NAME" },
	{ "force", 'f', nullptr, PROGRAM_DUMP, FLAG(force), "replace files that exist in DIR" },
	{ "svg", 0, "FILE", PROGRAM_DUMP, OUTPUT(dump.svg_path),
	  "plot each pipe's progress and stalls" },

	HEADING(ALL_PROGRAMS, "General"),
	{ "key", 0, "FILE", TRANSFER_PROGRAMS, PATH(key_file),
	  "authenticate and encrypt (or VPIPE_KEY_FILE)" },
	{ "key", 0, "FILE", PROGRAM_DUMP, PATH(key_file),
	  "decrypt with this key (or VPIPE_KEY_FILE)" },
	{ "authorized-keys", 0, "FILE", LINK_PROGRAMS, PATH(authorized_keys_file),
	  "accept only these clients, with their rights" },
	{ "no-key", 0, nullptr, TRANSFER_PROGRAMS, FLAG(no_key),
	  "use no key: the network is trusted" },
	{ "no-key", 0, nullptr, PROGRAM_DUMP, FLAG(no_key), "ignore VPIPE_KEY_FILE" },
	{ "node", 0, "NAME", TRANSFER_PROGRAMS, CUSTOM(parse_node),
	  "name of this node (the host name)" },
	{ "id", 0, "UUID", TRANSFER_PROGRAMS, CUSTOM(parse_id),
	  "ID and address of this node (random)" },
	{ "report", 0, "FILE", TRANSFER_PROGRAMS, OUTPUT(report_path),
	  "write a JSON line for each pipe and receiver" },
	{ "report", 0, "FILE", PROGRAM_FANOUT, OUTPUT(report_path),
	  "write a JSON line for each host" },
	{ "trace", 0, "FILE", NETWORK_PROGRAMS, OUTPUT(trace_path),
	  "record all frames, unencrypted, for vpipe-dump" },
	{ "progress", 0, nullptr, NETWORK_PROGRAMS, FLAG(progress),
	  "show progress, even if not on a terminal" },
	{ "quiet", 'q', nullptr, NETWORK_PROGRAMS, FLAG(quiet), "print errors only" },
	{ "quiet", 'q', nullptr, PROGRAM_DUMP, FLAG(quiet),
	  "print no warnings about missing data" },
	{ "verbose", 'v', nullptr, NETWORK_PROGRAMS, FLAG(verbose), "print events too" },
	{ "verbose", 'v', nullptr, PROGRAM_DUMP, FLAG(verbose),
	  "print frames even with --extract or --svg" },
	{ "help", 'h', nullptr, ALL_PROGRAMS, FLAG(help), "print this help" },
	{ "version", 'V', nullptr, ALL_PROGRAMS, FLAG(version), "print the version" },
	{},
};

const size_t option_row_count = COUNT_OF(option_table) - 1;

struct error *option_table_apply_value(const struct option_row *row, struct options *options,
				       const char *value)
{
	void *field = (char *)options + row->field_offset;

	switch (row->type) {
	case OPTION_FLAG:
		*(bool *)field = true;
		return nullptr;
	case OPTION_OUTPUT:
		if (strcmp(value, "-") == 0)
			return USAGE_ERROR(
				"expected a path (/dev/stdout works if no data goes there)");
		[[fallthrough]];
	case OPTION_PATH:
	case OPTION_TEXT:
		*(const char **)field = value;
		if (!value[0])
			return USAGE_ERROR("the value cannot be empty");
		return row->type == OPTION_TEXT ? nullptr : file_system_check_tilde(value);
	case OPTION_STRING_LIST:
		string_list_append(field, value);
		return nullptr;
	case OPTION_NUMBER:
		return parse_number(value, row->number_format, field);
	default:
		return row->parse_value(options, value);
	}
}

static void print_option(const struct option_row *row, FILE *out)
{
	int width =
		row->short_name ? fprintf(out, "  -%c, ", row->short_name) : fprintf(out, "      ");

	width += fprintf(out, "--%s%s%s", row->name,
			 row->value_name && row->value_name[0] != '[' ? " " : "",
			 row->value_name ? row->value_name : "");
	fprintf(out, "%*s  %s\n", MAX(OPTION_COLUMN_WIDTH - width, 0), "", row->help);
}

void option_table_print_help(const struct program_spec *program, FILE *out)
{
	fprintf(out, "Usage: %s %s\n%s\n\nExamples:\n%s", program_get_name(program->id),
		program->synopsis, program->summary, program->examples);
	for (const struct option_row *row = option_table; row->help; row++) {
		if (!(row->program_mask & program->id))
			continue;
		if (row->type == OPTION_HEADING)
			fprintf(out, "\n%s:\n", row->help);
		else
			print_option(row, out);
	}
	fprintf(out, "\nSee %s(1) and vpipe(7).\n", program_get_name(program->id));
}
