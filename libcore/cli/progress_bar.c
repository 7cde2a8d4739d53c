#include "cli/progress_bar.h"

#include <string.h>
#include <wchar.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

/* In columns. */
constexpr int MIN_BAR_WIDTH = 12;
constexpr int BAR_WIDTH_STEP = 10;
constexpr int MAX_BAR_WIDTH = 32;
constexpr int MIN_LABEL_WIDTH = 16;
constexpr int SEPARATOR_WIDTH = 2;

constexpr uint64_t MAX_ETA_NS = 1000 * HOUR;

/* In the order in which they are shown. */
enum progress_field {
	FIELD_LABEL,
	FIELD_BYTES,
	FIELD_BAR,
	FIELD_RATE,
	FIELD_ETA,
	FIELD_RECEIVERS,
	FIELD_SLOWEST,
	FIELD_WAIT_REASON,
	FIELD_COUNT
};

/* Each string is allocated, or nullptr if the field is omitted. */
struct progress_fields {
	char *text[FIELD_COUNT];
};

static bool has_size(const struct progress_bar *progress)
{
	return progress->total_bytes != SIZE_UNKNOWN && progress->total_bytes > 0 &&
	       progress->transferred_bytes <= progress->total_bytes;
}

static char *format_byte_count(const struct progress_bar *progress)
{
	if (has_size(progress))
		return text_format("%s of %s", units_format_size(progress->transferred_bytes).text,
				   units_format_size(progress->total_bytes).text);
	return progress->transferred_bytes > 0
		       ? text_copy(units_format_size(progress->transferred_bytes).text)
		       : nullptr;
}

static char *format_eta(const struct progress_bar *progress)
{
	if (!has_size(progress) || progress->transferred_bytes == progress->total_bytes ||
	    progress->bytes_per_second == 0)
		return nullptr;
	uint64_t seconds =
		(progress->total_bytes - progress->transferred_bytes) / progress->bytes_per_second +
		1;

	if (seconds > MAX_ETA_NS / SECOND)
		return nullptr;
	return text_format("%s left", units_format_duration(seconds * SECOND).text);
}

static char *format_receiver_count(const struct progress_bar *progress)
{
	if (progress->receiver_summary)
		return text_copy(progress->receiver_summary);
	if (progress->joined_count < progress->expected_count && progress->expected_count > 1)
		return text_format("%u of %u receivers", progress->joined_count,
				   progress->expected_count);
	return progress->joined_count > 1 ? text_format("%u receivers", progress->joined_count)
					  : nullptr;
}

static struct progress_fields format_fields(const struct progress_bar *progress)
{
	struct progress_fields fields = { {
		[FIELD_LABEL] = progress->label ? text_copy(progress->label) : nullptr,
		[FIELD_BYTES] = format_byte_count(progress),
		[FIELD_ETA] = format_eta(progress),
		[FIELD_RECEIVERS] = format_receiver_count(progress),
	} };

	if (progress->bytes_per_second > 0)
		fields.text[FIELD_RATE] =
			text_format("%s/s", units_format_size(progress->bytes_per_second).text);
	if (progress->slowest_receiver && progress->joined_count > 1)
		fields.text[FIELD_SLOWEST] = text_format("slowest %s", progress->slowest_receiver);
	if (progress->wait_reason && progress->unresponsive_peer)
		fields.text[FIELD_WAIT_REASON] =
			text_format("waiting for a response from %s", progress->unresponsive_peer);
	else if (progress->wait_reason && progress->waiting_pipe)
		fields.text[FIELD_WAIT_REASON] = text_format(
			"%s waits for %s", progress->waiting_pipe, progress->wait_reason);
	else if (progress->wait_reason)
		fields.text[FIELD_WAIT_REASON] =
			text_format("waiting for %s", progress->wait_reason);
	return fields;
}

static void replace_text(char **text, char *replacement)
{
	free(*text);
	*text = replacement;
}

/* Frees the strings of `fields`. */
static char *join_fields(struct progress_fields *fields, const char *label_separator,
			 const char *field_separator)
{
	char *line = text_copy("");
	const char *separator = "";

	for (size_t i = 0; i < FIELD_COUNT; i++) {
		if (!fields->text[i])
			continue;
		text_append(&line, "%s%s", separator, fields->text[i]);
		free(fields->text[i]);
		separator = i == FIELD_LABEL ? label_separator : field_separator;
	}
	return line;
}

char *progress_bar_format_text(const struct progress_bar *progress)
{
	struct progress_fields fields = format_fields(progress);

	return join_fields(&fields, ": ", ", ");
}

/* Truncates the escaped `text` to at most `width` columns, and returns its width. */
static int truncate_to_width(char *text, int width)
{
	mbstate_t state = {};
	int used_width = 0;

	for (size_t remaining_bytes = strlen(text); remaining_bytes > 0;) {
		wchar_t character;
		size_t size = mbrtowc(&character, text, remaining_bytes, &state);

		if (size > remaining_bytes || used_width + wcwidth(character) > width)
			break;
		used_width += MAX(wcwidth(character), 0);
		text += size;
		remaining_bytes -= size;
	}
	*text = '\0';
	return used_width;
}

static int measure_width(char *text)
{
	return text ? truncate_to_width(text, INT16_MAX) : 0;
}

static int count_free_columns(struct progress_fields *fields, int width)
{
	int free_width = width + SEPARATOR_WIDTH;

	for (size_t i = 0; i < FIELD_COUNT; i++)
		if (fields->text[i])
			free_width -= SEPARATOR_WIDTH + measure_width(fields->text[i]);
	return free_width;
}

/* Shortens the label, and then drops fields. The wait reason matters most, so it is kept. */
static void fit_to_width(struct progress_fields *fields, int width)
{
	static const enum progress_field drop_order[] = {
		FIELD_SLOWEST, FIELD_ETA, FIELD_RATE, FIELD_RECEIVERS, FIELD_BYTES, FIELD_LABEL
	};
	char *label = fields->text[FIELD_LABEL];

	if (label)
		truncate_to_width(label,
				  MAX(MIN_LABEL_WIDTH,
				      measure_width(label) + count_free_columns(fields, width)));
	for (size_t i = 0; i < COUNT_OF(drop_order) && count_free_columns(fields, width) < 0; i++)
		if (fields->text[FIELD_WAIT_REASON] || drop_order[i] != FIELD_BYTES)
			replace_text(&fields->text[drop_order[i]], nullptr);
}

static char *render_bar(const struct progress_bar *progress, int width)
{
	char *bar = text_format("[%*s]", width - 2, "");

	memset(bar + 1, '#',
	       (size_t)((double)progress->transferred_bytes / (double)progress->total_bytes *
			(width - 2)));
	return bar;
}

char *progress_bar_render_line(const struct progress_bar *progress, int width)
{
	struct progress_fields fields = format_fields(progress);

	for (size_t i = 0; i < FIELD_COUNT; i++)
		if (fields.text[i])
			replace_text(&fields.text[i], text_escape(fields.text[i]));
	fit_to_width(&fields, width);
	int free_width = count_free_columns(&fields, width) - SEPARATOR_WIDTH;

	/* The width is quantized, so that it is stable while the other fields change length. */
	if (has_size(progress) && free_width >= MIN_BAR_WIDTH)
		fields.text[FIELD_BAR] = render_bar(
			progress, MIN(free_width - (free_width - MIN_BAR_WIDTH) % BAR_WIDTH_STEP,
				      MAX_BAR_WIDTH));
	char *line = join_fields(&fields, "  ", "  ");
	int used_width = truncate_to_width(line, width);

	text_append(&line, "%*s", width - used_width, "");
	return line;
}
