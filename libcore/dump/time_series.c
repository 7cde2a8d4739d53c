#include "dump/time_series.h"

#include "base/memory.h"

constexpr size_t MIN_SAMPLE_CAPACITY = 4;
constexpr size_t MAX_SAMPLES = 1024;

/*
 * Replaces the last sample if its neighbours lie within `resolution_ns`, so a stall keeps both
 * edges.
 */
static void append_sample(struct time_series *series, const struct time_sample *sample)
{
	if (series->sample_count >= 2 &&
	    sample->time_ns - series->samples[series->sample_count - 2].time_ns <=
		    series->resolution_ns)
		series->sample_count--;
	series->samples[series->sample_count++] = *sample;
}

static void downsample_series(struct time_series *series)
{
	size_t sample_count = series->sample_count;
	uint64_t span_ns = series->samples[sample_count - 1].time_ns - series->samples[0].time_ns;

	series->resolution_ns = span_ns / (sample_count / MIN_SAMPLE_CAPACITY);
	series->sample_count = 0;
	for (size_t i = 0; i < sample_count; i++)
		append_sample(series, &series->samples[i]);
}

static void reserve_sample(struct time_series *series)
{
	size_t capacity = MAX(2 * series->sample_count, MIN_SAMPLE_CAPACITY);
	uint64_t size = capacity * sizeof(struct time_sample);

	if (series->sample_count * sizeof(struct time_sample) < series->charged_bytes)
		return;
	if (series->sample_count > 0 &&
	    (capacity > MAX_SAMPLES ||
	     size > budget_get_fair_share(series->budget, series->charged_bytes))) {
		downsample_series(series);
		return;
	}
	series->samples = memory_reallocate(series->samples, capacity, sizeof(struct time_sample));
	budget_charge(series->budget, &series->charged_bytes, size);
}

void time_series_add_sample(struct time_series *series, const struct time_sample *sample)
{
	reserve_sample(series);
	append_sample(series, sample);
}

void time_series_clear(struct time_series *series)
{
	if (series->budget)
		budget_charge(series->budget, &series->charged_bytes, 0);
	free(series->samples);
}
