/* The parsed command line of any program. cli/option_table.c maps the options to its fields. */
#pragma once

#include "base/error.h"
#include "session/link_manager.h"

constexpr int EXIT_USAGE = 2;

/* An invalid command line, for which the exit status is EXIT_USAGE. */
#define USAGE_ERROR(...) error_create(ERROR_INVALID, __VA_ARGS__)

enum program_id {
	PROGRAM_MUX = 1 << 0,
	PROGRAM_DEMUX = 1 << 1,
	PROGRAM_SEND = 1 << 2,
	PROGRAM_RECV = 1 << 3,
	PROGRAM_RELAY = 1 << 4,
	PROGRAM_DUMP = 1 << 5,
	PROGRAM_FANOUT = 1 << 6,
};

const char *program_get_name(enum program_id program);

/* The identity and --help text of a program. */
struct program_spec {
	enum program_id id;
	const char *synopsis; /* without the program's name */
	const char *summary;
	const char *examples; /* lines, each ending in a newline */
};

/* Zero-initialize it, and free() `strings`. It does not own the strings themselves. */
struct string_list {
	const char **strings;
	size_t count;
};

void string_list_append(struct string_list *list, const char *string);

/* Sorts `list`, and returns a string that occurs more than once, or nullptr. */
const char *string_list_find_duplicate(struct string_list *list);

/* From --lines, --null or --framed. */
struct kind_rule {
	const char *pattern;
	enum pipe_kind kind;
};

struct options {
	struct string_list operands;
	char *const *command; /* after "--", or the operands of vpipe-fanout; or nullptr */

	/* Senders. */
	struct kind_rule *kind_rules;
	size_t kind_rule_count;
	struct string_list best_effort_patterns;
	struct string_list command_fds; /* each N=NAME */
	uint64_t compression_level;
	bool has_expect;
	uint32_t expected_count;
	uint32_t quorum;
	const char *reply_path;

	/* Receivers. */
	const char *directory;
	bool by_node, force, append, tag, whole, list, only, keep;
	uint64_t spool_bytes;

	/* Links. */
	struct link_spec *links;
	size_t link_count;
	uint64_t resume_timeout_ns;
	uint64_t parallel_count; /* 0 if not given */
	bool no_compress;
	struct limits limits;
	bool has_block_timeout;
	uint64_t memory_bytes;

	/* vpipe-dump, which also uses `directory` and `force`. */
	struct {
		const char *path, *interface, *svg_path;
		uint64_t max_frame_count;
		bool summary, json, hex;
	} dump;

	/* Groups. */
	const char *interface;
	uint64_t rate, min_rate, cache_bytes, datagram_size; /* 0 if not given */
	uint64_t ttl;
	bool should_resume_group; /* mcast-send --resume */

	/* Relays. */
	struct string_list groups;
	uint64_t dht_port;
	struct string_list bootstrap_addresses;
	const char *status_address;
	bool json, dot;

	/* vpipe-fanout. */
	struct {
		struct string_list host_patterns, host_files;
		const char *ssh_command;
		uint64_t max_login_count;
		bool no_input, is_agent;
	} fanout;

	/* Every program. */
	const char *key_file;
	const char *authorized_keys_file; /* only in programs with links */
	bool no_key;
	const char *node_name;
	struct id node_id;
	const char *report_path;
	const char *trace_path;
	bool progress, quiet, verbose, help, version;
};

void options_clear(struct options *options);

size_t options_count_links(const struct options *options, enum link_spec_kind kind);
bool options_has_link(const struct options *options, enum link_spec_kind kind);

/* Whether there is a -c or a --via. */
bool options_has_outgoing_link(const struct options *options);

/* Fails if --report, --trace or --svg would overwrite `path`. */
[[nodiscard]] struct error *options_check_path_conflict(const struct options *options,
							const char *path);
