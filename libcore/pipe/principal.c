#include "pipe/principal.h"

#include <string.h>

#include "base/memory.h"
#include "pipe/pattern.h"

static const char *const RIGHT_PREFIXES[] = { [RIGHT_SEND] = "send=",
					      [RIGHT_RECEIVE] = "receive=" };

struct principal *principal_create(const char *name)
{
	struct principal *principal = NEW(struct principal);

	principal->name = text_copy(name);
	principal->reference_count = 1;
	return principal;
}

struct principal *principal_retain(struct principal *principal)
{
	if (principal)
		principal->reference_count++;
	return principal;
}

static void destroy_principal(struct principal *principal)
{
	for (enum pipe_right right = 0; right < RIGHT_COUNT; right++) {
		struct pattern_list *list = &principal->rights[right];

		for (size_t i = 0; i < list->count; i++)
			free(list->patterns[i]);
		free(list->patterns);
	}
	free(principal->name);
	free(principal);
}

void principal_release(struct principal *principal)
{
	while (principal && --principal->reference_count == 0) {
		struct principal *successor = principal->successor;

		destroy_principal(principal);
		principal = successor;
	}
}

/* Takes over `pattern`. */
static void insert_pattern(struct pattern_list *list, char *pattern)
{
	size_t index = 0;

	while (index < list->count && strcmp(list->patterns[index], pattern) < 0)
		index++;
	if (index < list->count && strcmp(list->patterns[index], pattern) == 0) {
		free(pattern);
		return;
	}
	ARRAY_APPEND(list->patterns, list->count, nullptr);
	memmove(&list->patterns[index + 1], &list->patterns[index],
		(list->count - 1 - index) * sizeof(*list->patterns));
	list->patterns[index] = pattern;
}

static struct error *add_patterns(struct principal *principal, enum pipe_right right,
				  const char *text)
{
	struct pattern_list *list = &principal->rights[right];
	const char *prefix = RIGHT_PREFIXES[right];

	do {
		size_t length = strcspn(text, ",");

		if (length == 0)
			return error_create(
				ERROR_INVALID,
				"%s has an empty pattern (no space may follow = or a comma)",
				prefix);
		if (length > MAX_PATTERN_LENGTH || memchr(text, '/', length))
			return error_create(
				ERROR_INVALID,
				"each pattern of %s must have at most %zu bytes, and no /", prefix,
				MAX_PATTERN_LENGTH);
		if (list->count == MAX_RIGHT_PATTERNS)
			return error_create(ERROR_INVALID, "%s takes at most %zu patterns", prefix,
					    MAX_RIGHT_PATTERNS);
		insert_pattern(list, text_copy_prefix(text, length));
		text += length;
	} while (*text++ == ',');
	return nullptr;
}

static struct error *parse_right(struct principal *principal, const char *word)
{
	if (strcmp(word, "relay") == 0) {
		principal->is_relay = true;
		return nullptr;
	}
	for (enum pipe_right right = 0; right < RIGHT_COUNT; right++) {
		const char *patterns = text_skip_prefix(word, RIGHT_PREFIXES[right]);

		if (patterns)
			return add_patterns(principal, right, patterns);
	}
	/* `word` is not quoted, because it could be a misplaced key. */
	return error_create(
		ERROR_INVALID,
		"a right must be send=PATTERNS, receive=PATTERNS or relay, in lower case");
}

struct error *principal_add_right(struct principal *principal, const char *word)
{
	struct error *error = parse_right(principal, word);

	if (!error && principal->is_relay &&
	    principal->rights[RIGHT_SEND].count + principal->rights[RIGHT_RECEIVE].count > 0)
		return error_create(ERROR_INVALID,
				    "relay includes every right, so send= and receive= cannot "
				    "limit it");
	return error;
}

static bool is_list_equal(const struct pattern_list *a, const struct pattern_list *b)
{
	if (a->count != b->count)
		return false;
	for (size_t i = 0; i < a->count; i++)
		if (strcmp(a->patterns[i], b->patterns[i]) != 0)
			return false;
	return true;
}

bool principal_is_equal(const struct principal *a, const struct principal *b)
{
	if (!a || !b)
		return a == b;
	return strcmp(a->name, b->name) == 0 && a->is_relay == b->is_relay &&
	       is_list_equal(&a->rights[RIGHT_SEND], &b->rights[RIGHT_SEND]) &&
	       is_list_equal(&a->rights[RIGHT_RECEIVE], &b->rights[RIGHT_RECEIVE]);
}

struct error *principal_check_revocation(const struct principal *principal)
{
	if (!principal || principal->state == PRINCIPAL_VALID)
		return nullptr;
	return error_create(
		ERROR_REFUSED, "the key of node %s was %s --authorized-keys", principal->name,
		principal->state == PRINCIPAL_REMOVED ? "removed from"
						      : "given another name or other rights in");
}

bool principal_has_right(const struct principal *principal, enum pipe_right right, const char *name)
{
	if (!principal_is_restricted(principal))
		return true;
	const struct pattern_list *list = &principal->rights[right];

	for (size_t i = 0; i < list->count; i++)
		if (pattern_matches(list->patterns[i], name))
			return true;
	return false;
}

bool principal_has_any_right(const struct principal *principal, enum pipe_right right)
{
	return principal->rights[right].count > 0;
}

bool principal_may_subscribe(const struct principal *principal, const char *pattern)
{
	const struct pattern_list *list = &principal->rights[RIGHT_RECEIVE];

	for (size_t i = 0; i < list->count; i++)
		if (pattern_may_overlap(list->patterns[i], pattern))
			return true;
	return false;
}

struct error *principal_create_denial(const struct principal *principal, enum pipe_right right,
				      const char *object)
{
	return error_create(ERROR_REFUSED,
			    "node %s has no right to %s %s (%s in --authorized-keys)",
			    principal->name, right == RIGHT_SEND ? "send" : "receive", object,
			    RIGHT_PREFIXES[right]);
}
