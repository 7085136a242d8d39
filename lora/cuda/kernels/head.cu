// The kernels that take a row of logits.

// An empty list stands for temperatures of 1.
INLINE float inverseTemperature(List<float> temperatures, int row) { return temperatures.count ? 1 / temperatures[row] : 1; }

KERNEL(finish_logits)(Matrix logits, float limit, List<float> temperatures) {
	PLACE(row, col, logits.rows, logits.cols);
	float invT = inverseTemperature(temperatures, row);
	logits.store(row, col, map([=](float z) { return invT * softCap(z, limit).value; }, logits.load(row, col)));
}

// cross_entropy gives each token a team. With s the slope of a logit, the gradient is
//
//	sum of p[v] s[v] w[v] over the other tokens v  -  (1 - p[target]) s[target] w[target]
//
// Unless dx is empty, this sets it to the second term, and p to the weights of
// the first. So the target's large term neither swallows the small ones nor is rounded to bf16.
KERNEL(cross_entropy)(Matrix logProbs, Matrix p, Matrix dx, Matrix raw, Matrix w, List<int> targets, float limit, List<float> temperatures) {
	int row = teamRow();
	if (row >= raw.rows) return;
	int target = targets[row];
	float invT = inverseTemperature(temperatures, row);
	auto isOther = [&](int v) { return v != target && v < raw.cols; };
	Sloped chosen = softCap(raw.get(row, target), limit);

	// Each thread sums relative to the largest logit that it has seen, so one reading finds both.
	float own = invT * chosen.value, others = 0;
	TEAM_EIGHTS(col, raw.cols) {
		Eight z = map([=](float v) { return invT * softCap(v, limit).value; }, raw.load(row, col));
		float before = own;
		UNROLLED(i, 8) if (isOther(col + i)) own = fmaxf(own, z.of[i]);
		UNROLLED(i, 8) z.of[i] = isOther(col + i) ? expf(z.of[i] - own) : 0.0f;
		others = others * expf(before - own) + total(z);
	}
	float top = reduce(own, Larger());
	others = reduce(others * expf(own - top), Plus());
	float gap = invT * chosen.value - top, all = others + expf(gap);
	if (threadIdx.x == 0) logProbs.set(row, 0, gap == 0 ? -log1pf(others) : gap - logf(all));
	if (dx.rows == 0) return;

	float share = invT / all;
	TEAM_EIGHTS(col, raw.cols) {
		Eight e = raw.load(row, col);
		UNROLLED(i, 8) {
			Sloped z = softCap(e.of[i], limit);
			e.of[i] = isOther(col + i) ? expf(invT * z.value - top) * z.slope * share : 0.0f;
		}
		p.store(row, col, e);
	}
	TEAM_EIGHTS(col, dx.cols) dx.store(row, col, map([=](float v) { return -others * share * chosen.slope * v; }, w.load(target, col)));
}

typedef unsigned long long Rank;

// highest returns the largest rank of so many bits for which enough(rank) holds. It holds for all below that.
template <class Enough> INLINE Rank highest(int bits, Enough enough) {
	Rank rank = 0;
	for (int bit = bits - 1; bit >= 0; bit--) {
		if (enough(rank | 1ull << bit)) rank |= 1ull << bit;
	}
	return rank;
}

// sample gives each row a team, and finds its cuts by bisection, which needs no
// sorting. A token has at most tokenBits bits. The logits become weights of at most 1.
KERNEL(sample)(Matrix tokens, Matrix logits, List<float> uniforms, float invT, int topK, float topP, int tokenBits) {
	int row = teamRow(), n = logits.cols;
	if (row >= logits.rows) return;
	auto choose = [&](float token) {
		if (threadIdx.x == 0) tokens.set(row, 0, token);
	};
	if (teamSum(n, [&](int v) { return 0 * logits.get(row, v); }) != 0) return choose(-1);
	float top = teamMax(n, [&](int v) { return logits.get(row, v); });
	if (invT == 0) return choose(-teamMax(n, [&](int v) { return logits.get(row, v) == top ? -(float)v : lowest; }));
	TEAM_EIGHTS(col, n) logits.store(row, col, map([=](float z) { return expf((z - top) * invT); }, logits.load(row, col)));

	// A token outranks the lighter ones, and its equals that come later.
	auto sum = [&](Rank least, int end, bool count) {
		return teamSumEights(end, [&](int col) {
			Eight e = logits.load(row, col);
			UNROLLED(i, 8) {
				Rank rank = (Rank)__float_as_uint(e.of[i]) << tokenBits | (unsigned)(n - 1 - col - i);
				e.of[i] = col + i < end && rank >= least ? (count ? 1.0f : e.of[i]) : 0.0f;
			}
			return e;
		});
	};
	const int rankBits = 30 + tokenBits;
	const float tiny = 1e-30f;
	Rank cut = topK > 0 && topK < n ? highest(rankBits, [&](Rank r) { return sum(r, n, true) >= topK; }) : 0;
	if (topP < 1) {
		float nucleus = fmaxf(topP * sum(cut, n, false), tiny);
		Rank inner = highest(rankBits, [&](Rank r) { return sum(r, n, false) >= nucleus; });
		cut = inner > cut ? inner : cut;
	}
	float drawn = fmaxf(uniforms[row] * sum(cut, n, false), tiny);
	choose(highest(tokenBits, [&](Rank token) { return token < n && sum(cut, (int)token, false) < drawn; }));
}
