/* A receiver's sink operands, as a port of the switch: selects the sink for each accepted pipe. */
#pragma once

#include "endpoint/endpoint.h"
#include "endpoint/sink_context.h"
#include "os/atomic_file.h"

enum tag_mode : uint8_t { TAG_NONE, TAG_WITH_NAME, TAG_WITH_NODE };

/* Everything that it points to must outlive the selector. */
struct sink_selector_config {
	const struct endpoint *rules; /* the first whose pattern matches applies */
	size_t rule_count;
	/* The fallback sink, for a pipe that matches no rule, is one of these three, if any. */
	const char *directory;
	enum tag_mode tag_mode;
	char *const *command;

	struct reply_index *reply_index; /* of `directory`, or nullptr */
	enum write_mode write_mode;      /* --append: WRITE_ATOMIC_APPEND; --force: WRITE_REPLACE */
	bool is_by_node;                 /* `directory` has a subdirectory for each sender */
	bool is_atomic;                  /* --whole */
	bool is_list_only;
	/* listen: operands: stdout is not the default sink, and no connect: rule is required. */
	bool has_reverse_sources;
	/* As in struct subscription_config. */
	bool should_skip_unmatched;
	bool is_group_subscriber;
	bool is_replies_only;
	bool is_connections_only;
};

/* Whether any pipe could be appended to a file, which SIGHUP would then reopen. */
bool sink_selector_config_has_files(const struct sink_selector_config *config);

/* Returns the patterns to subscribe to at a relay, in an array of `*count` for free(). */
const char **sink_selector_config_get_patterns(const struct sink_selector_config *config,
					       size_t *count);

/* Validates the sinks, without modifying any, and attaches the port. Returns nullptr on error. */
[[nodiscard]] struct sink_selector *sink_selector_create(struct sink_context *context,
							 const struct sink_selector_config *config,
							 struct error **error);

/* Every delivery must have finished. Ignores nullptr. */
void sink_selector_destroy(struct sink_selector *selector);

struct subscription_set *sink_selector_get_subscriptions(struct sink_selector *selector);

/* Makes each log file reopen its path, as after a rotation. */
void sink_selector_reopen_files(struct sink_selector *selector);
