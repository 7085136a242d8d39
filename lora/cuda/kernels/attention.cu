// The kernels around the products of tiled attention, whose layout tiled.go
// describes, and attention for one query.

enum Field { Q, Out, DQ, DOut, K, V, DK, DV, LogSumExp, fields };

// A Span's queries see its own keys, and those of the spans before it. A
// kernel's list starts with the spans whose queries it runs: its jobs.
struct Span {
	Matrix of[fields];
	int position; // of the first key
	int previous; // in the list, or -1

	INLINE int end() const { return position + of[K].rows; }
	INLINE int queries() const { return of[Q].rows; }
	INLINE int positionOf(int query) const { return end() - queries() + query; }
};

struct Attention {
	int kvHeads, group, headDim; // group query heads share each KV head
	int causal, window;
	float scale, limit;

	// A query at a position sees the keys from first to before end.
	INLINE int first(int position) const { return causal && window > 0 && position >= window ? position + 1 - window : 0; }
	INLINE int end(int position, int keys) const { return causal ? position + 1 : keys; }
	INLINE Sloped score(float product) const { return softCap(scale * product, limit); }
};

// A Row is one of a matrix, which is empty if there is no such row.
struct Row {
	Matrix m;
	int row;
};

// find returns a job's query or key.
INLINE Row find(List<Span> spans, int job, Field field, int index) {
	const Span *s = &spans[job];
	if (field >= K) {
		while (index < s->position) s = &spans[s->previous];
		index -= s->position;
	}
	return index < s->of[field].rows ? Row{s->of[field], index} : Row{};
}

// A packed matrix has the rows [jobs, kvHeads, length], each with the columns of
// the heads that share one KV head. pack pads each job with zeros.
KERNEL(pack)(Matrix packed, List<Span> spans, Field field, int kvHeads, int length) {
	PLACE(row, col, packed.rows, packed.cols);
	Row from = find(spans, row / length / kvHeads, field, row % length);
	packed.store(row, col, from.m.rows ? from.m.columns(row / length % kvHeads * packed.cols, packed.cols).load(from.row, col) : Eight{});
}

// unpack takes the jobs in turn. One thread thus makes all the additions to a value of a shared span.
KERNEL(unpack)(Matrix packed, List<Span> spans, Field field, int kvHeads, int length) {
	PLACE(first, col, kvHeads * length, packed.cols);
	for (int row = first, job = 0; row < packed.rows; row += kvHeads * length, job++) {
		Row to = find(spans, job, field, first % length);
		if (to.m.rows) to.m.columns(first / length * packed.cols, packed.cols).store(to.row, col, packed.load(row, col), field >= K);
	}
}

// A Tile is some queries of each job. Its scores have the rows [jobs, kvHeads, queries, group].
struct Tile {
	int first, queries;
};

// A Query is what a row of scores belongs to. Padding sees no keys.
struct Query {
	int first, seen;
	float *logSumExp;

	INLINE bool sees(int key) const { return first <= key && key < first + seen; }
};

INLINE Query locate(List<Span> spans, Attention a, Tile t, int row) {
	int index = t.first + row / a.group % t.queries, matrix = row / (a.group * t.queries);
	const Span &s = spans[matrix / a.kvHeads];
	if (index >= s.queries()) return Query{};
	int position = s.positionOf(index), head = matrix % a.kvHeads * a.group + row % a.group;
	return Query{a.first(position), a.end(position, s.end()) - a.first(position), (float *)s.of[LogSumExp].at(index, head)};
}

// weigh has a team turn a row of products into the weights of the values. p may be products.
INLINE void weigh(Matrix p, Matrix products, int row, Query q, Attention a) {
	float top = 0, share = 0;
	auto score = [&](int key) { return a.score(products.get(row, key)).value; };
	if (q.seen > 0) {
		top = teamMax(q.seen, [&](int i) { return score(q.first + i); });
		float all = teamSum(q.seen, [&](int i) { return expf(score(q.first + i) - top); });
		if (threadIdx.x == 0) *q.logSumExp = top + logf(all);
		share = 1 / all;
	}
	TEAM_FOR(key, p.cols) p.set(row, key, q.sees(key) ? expf(score(key) - top) * share : 0.0f);
}

KERNEL(softmax)(Matrix p, Matrix products, List<Span> spans, Attention a, Tile t) {
	if (teamRow() < p.rows) weigh(p, products, teamRow(), locate(spans, a, t, teamRow()), a);
}

// dScores = scale * p * (dp - the mean of dp under p). That mean comes from these
// very p and dp, not from the output, so that a row of dScores sums to zero in bf16 too.
KERNEL(softmax_backward)(Matrix p, Matrix dScores, Matrix products, Matrix dp, List<Span> spans, Attention a, Tile t) {
	int row = teamRow();
	if (row >= p.rows) return;
	Query q = locate(spans, a, t, row);
	float logSumExp = 0, mean = 0;
	auto score = [&](int key) { return a.score(products.get(row, key)); };
	if (q.seen > 0) {
		logSumExp = *q.logSumExp;
		mean = teamSum(q.seen, [&](int i) { return expf(score(q.first + i).value - logSumExp) * dp.get(row, q.first + i); });
	}
	TEAM_FOR(key, p.cols) {
		Sloped s = score(key);
		float weight = expf(s.value - logSumExp);
		p.set(row, key, q.sees(key) ? weight : 0.0f);
		dScores.set(row, key, q.sees(key) ? a.scale * s.slope * weight * (dp.get(row, key) - mean) : 0.0f);
	}
}

// attend_one runs jobs of one query each, on the keys and values where they
// lie. Each head has a block, and a row of p for its weights.
KERNEL(attend_one)(Matrix p, List<Span> spans, Attention a) {
	int row = blockIdx.x, heads = a.kvHeads * a.group, job = row / heads, head = row % heads;
	auto own = [&](Field field) { return spans[job].of[field].columns(head * a.headDim, a.headDim); };
	auto shared = [&](const Span &s, Field field) { return s.of[field].columns(head / a.group * a.headDim, a.headDim); };
	Query q = locate(spans, a, Tile{0, 1}, row);
	for (int i = job; i >= 0; i = spans[i].previous) {
		Matrix query = own(Q), keys = shared(spans[i], K);
		TEAM_FOR(key, keys.rows) {
			if (!q.sees(spans[i].position + key)) continue;
			float product = 0;
			for (int col = 0; col < a.headDim; col += 8) product += total(map(times, query.load(0, col), keys.load(key, col)));
			p.set(row, spans[i].position + key, product);
		}
	}
	__syncthreads();
	weigh(p, p, row, q, a);
	__syncthreads();
	TEAM_FOR(col, a.headDim) {
		float sum = 0;
		for (int i = job; i >= 0; i = spans[i].previous) {
			Matrix values = shared(spans[i], V);
			int position = spans[i].position;
			for (int key = q.first > position ? q.first - position : 0; key < values.rows; key++) sum += p.get(row, position + key) * values.get(key, col);
		}
		own(Out).set(0, col, sum);
	}
}
