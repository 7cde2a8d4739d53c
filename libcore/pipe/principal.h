/*
 * A principal: the node name and the rights that --authorized-keys gives to the owner of one key.
 * It is reference counted, and a shared one keeps its name and rights. A peer without one (nullptr)
 * is not restricted: it has the only key or none is needed, or this program dialed it.
 */
#pragma once

#include "base/error.h"

/* For each right of a principal. They are tested one by one when a pipe opens. */
constexpr size_t MAX_RIGHT_PATTERNS = 256;

enum pipe_right { RIGHT_SEND, RIGHT_RECEIVE, RIGHT_COUNT };

/* VALID -> REMOVED or CHANGED, when the file is read again. A changed line gets a new principal. */
enum principal_state { PRINCIPAL_VALID, PRINCIPAL_REMOVED, PRINCIPAL_CHANGED };

struct principal {
	enum principal_state state;
	struct principal *successor; /* once revoked: the next one with `name`, or nullptr */
	char *name;
	bool is_relay;             /* it has every right, and may act for other nodes */
	bool was_refused_as_relay; /* and that was logged */
	struct pattern_list {
		char **patterns; /* sorted, without duplicates */
		size_t count;
	} rights[RIGHT_COUNT];
	size_t reference_count; /* private */
};

/* Returns a principal without rights. `name` is copied, and must pass name_validate(). */
[[nodiscard]] struct principal *principal_create(const char *name);

/* Both accept nullptr. The first returns `principal`. */
struct principal *principal_retain(struct principal *principal);
void principal_release(struct principal *principal);

/*
 * Adds the right `word`: "send=PATTERNS" or "receive=PATTERNS", with commas between the patterns,
 * or "relay", which cannot be combined with those. Otherwise returns an ERROR_INVALID.
 */
[[nodiscard]] struct error *principal_add_right(struct principal *principal, const char *word);

/* Whether the names and the rights are equal, in any order. Either may be nullptr. */
bool principal_is_equal(const struct principal *a, const struct principal *b);

/* Returns an ERROR_REFUSED if `principal`, which may be nullptr, has been revoked. */
[[nodiscard]] struct error *principal_check_revocation(const struct principal *principal);

/* Whether `principal`, which may be nullptr, is limited to its own name and its patterns. */
static inline bool principal_is_restricted(const struct principal *principal)
{
	return principal && !principal->is_relay;
}

/* Whether `principal`, which may be nullptr, has `right` for the pipe `name`. */
bool principal_has_right(const struct principal *principal, enum pipe_right right,
			 const char *name);

/* The rest is for a restricted principal. */

/* Whether it has at least one pattern for `right`. */
bool principal_has_any_right(const struct principal *principal, enum pipe_right right);

/* Whether it could receive a pipe whose name matches `pattern`. */
bool principal_may_subscribe(const struct principal *principal, const char *pattern);

/* Returns an ERROR_REFUSED that names the node, `right`, and the name or pattern `object`. */
[[nodiscard]] struct error *principal_create_denial(const struct principal *principal,
						    enum pipe_right right, const char *object);
