#include "pipe/line_prefixer.h"

#include "base/memory.h"

constexpr size_t MAX_OUTPUT_SIZE = 2 << 20; /* even if every line is empty */

struct line_prefixer {
	char *prefix;
	size_t prefix_size;
	enum pipe_kind kind;
	uint8_t terminator;
	bool is_inside_line;
};

struct line_prefixer *line_prefixer_create(const char *label, const char *separator,
					   enum pipe_kind kind)
{
	struct line_prefixer *prefixer = NEW(struct line_prefixer);
	char *escaped = text_escape(label);

	prefixer->prefix = text_format("%s%s", escaped, separator);
	prefixer->prefix_size = strlen(prefixer->prefix);
	prefixer->kind = kind == PIPE_NULL ? PIPE_NULL : PIPE_LINES;
	prefixer->terminator = message_get_terminator(prefixer->kind);
	free(escaped);
	return prefixer;
}

void line_prefixer_destroy(struct line_prefixer *prefixer)
{
	if (prefixer)
		free(prefixer->prefix);
	free(prefixer);
}

size_t line_prefixer_get_max_input(const struct line_prefixer *prefixer)
{
	return MAX_OUTPUT_SIZE / (prefixer->prefix_size + 1);
}

struct slice line_prefixer_add_prefixes(struct line_prefixer *prefixer, const struct slice *input,
					size_t *complete_size)
{
	struct extent lines = message_find_span(prefixer->kind, input->data,
						(struct extent){ input->size, UINT64_MAX });
	struct slice output =
		slice_allocate(input->size + (lines.messages + 1) * prefixer->prefix_size);
	const uint8_t *in = input->data, *end = in + input->size;
	uint8_t *out = output.data;

	*complete_size = 0;
	while (in < end) {
		const uint8_t *match = memchr(in, prefixer->terminator, (size_t)(end - in));
		size_t size = (size_t)((match ? match + 1 : end) - in);

		if (!prefixer->is_inside_line)
			out = mempcpy(out, prefixer->prefix, prefixer->prefix_size);
		out = mempcpy(out, in, size);
		in += size;
		prefixer->is_inside_line = !match;
		if (match)
			*complete_size = (size_t)(out - output.data);
	}
	output.size = (size_t)(out - output.data);
	return output;
}

struct slice line_prefixer_terminate_line(struct line_prefixer *prefixer)
{
	bool is_unterminated = prefixer->is_inside_line;

	prefixer->is_inside_line = false;
	return is_unterminated ? slice_copy(&prefixer->terminator, 1) : (struct slice){};
}
