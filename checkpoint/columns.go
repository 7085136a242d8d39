package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
)

const (
	// tileBytes is how much of a storage is transposed at once.
	tileBytes = 4 << 20
	// wideBytes is a piece of a row that is worth a read of its own.
	wideBytes = 16 << 10
	// maxPasses is how many passes over a storage cost about as much as transposing it.
	maxPasses = 4
)

// columns are the views that run down the rows of one matrix in a storage: a
// transposed matrix, or many single columns. Each block of such a view takes a
// pass over all the rows, so the time grows as the square of the size. Instead
// the matrix is transposed once, into a temporary file, where they are contiguous.
type columns struct {
	storage    *record
	rows       axis  // its length, and its stride in the storage
	size       int64 // of one element
	begin, end int64 // the bytes of the first row that the views use
	views      int
	passes     int64 // that reading the views directly would take

	mu         sync.Mutex
	transposed *os.File // from the first view's read to the last's
	unread     int
}

type columnsKey struct {
	storage                      *record
	rows, stride, size, firstRow int64
}

// columnsOf counts v as one of the views of its matrix. It returns nil if v is best read directly.
func (a *archive) columnsOf(storage *record, v view) *columns {
	if v.contiguous() || v.span() <= chunkBytes {
		return nil
	}
	k := v.widest()
	rows := v.axes[k]
	width := v.span() - (rows.length-1)*rows.from
	passes := (v.bytes()-1)/blockBytes + 1
	if k == 0 { // its blocks follow each other down the rows
		passes = 1
	}
	if width > rows.from || k == 0 && width >= wideBytes {
		return nil
	}
	key := columnsKey{storage, rows.length, rows.from, v.size, v.from / rows.from}
	c := a.columns[key]
	if c == nil {
		c = &columns{storage: storage, rows: rows, size: v.size, begin: v.from}
		a.columns[key] = c
	}
	c.begin = min(c.begin, v.from)
	c.end = max(c.end, v.from+width)
	c.views++
	c.passes += passes
	return c
}

func (c *columns) worthTransposing() bool { return c.passes > maxPasses }

// read yields one of the views.
func (c *columns) read(v view, path string, yield func([]byte) error) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.transposed == nil {
		if c.transposed, err = os.CreateTemp("", "assay-transposed"); err != nil {
			return v.read(c.storage.data, path, yield) // slow, but right
		}
		_ = os.Remove(c.transposed.Name()) // so that a kill leaves nothing, where the system allows it
		c.unread = c.views
		err = c.transpose(yield)
	}
	if err == nil {
		err = c.inTransposed(v).read(c.transposed, path, yield)
	}
	if c.unread--; c.unread == 0 || err != nil {
		err = errors.Join(err, c.release())
	}
	return err
}

// close drops the temporary file that views which were never read would keep.
func (c *columns) close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.release()
}

func (c *columns) release() error {
	if c.transposed == nil {
		return nil
	}
	err := c.transposed.Close()
	_ = os.Remove(c.transposed.Name())
	c.transposed = nil
	return err
}

// inTransposed returns where v's elements are in the temporary file.
func (c *columns) inTransposed(v view) view {
	k := v.widest()
	v.from = (v.from - c.begin) * c.rows.length
	v.axes = slices.Clone(v.axes)
	for i := range v.axes {
		v.axes[i].from *= c.rows.length
	}
	v.axes[k].from = c.size
	return v
}

// transpose writes the temporary file in tiles that are about square, so that
// both reads and writes are long. It yields an empty chunk after each.
func (c *columns) transpose(yield func([]byte) error) error {
	width := (c.end - c.begin) / c.size
	tileWidth := min(width, max(1024, tileBytes/c.size/c.rows.length))
	tileHeight := tileBytes / c.size / tileWidth
	g := gatherer{c.storage.data, make([]byte, chunkBytes), make([]byte, tileBytes)}
	transposed := make([]byte, tileBytes)
	for row := int64(0); row < c.rows.length; row += tileHeight {
		for column := int64(0); column < width; column += tileWidth {
			h, w := min(tileHeight, c.rows.length-row), min(tileWidth, width-column)
			axes := []axis{{h, c.rows.from, w * c.size}, {w, c.size, c.size}}
			tile := view{
				from: c.begin + row*c.rows.from + column*c.size,
				size: c.size,
				axes: slices.DeleteFunc(axes, func(x axis) bool { return x.length == 1 }),
			}
			if err := g.fill(tile); err != nil {
				return err
			}
			scatterPlane(transposed, g.block, axis{w, c.size, h * c.size}, axis{h, w * c.size, c.size}, c.size)
			if err := c.writeTile(transposed[:h*w*c.size], row, column, h); err != nil {
				return fmt.Errorf("transposing in a temporary file (TMPDIR says where): %w", err)
			}
			if err := yield(nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeTile puts each column of a tile in its place.
func (c *columns) writeTile(tile []byte, row, column, height int64) error {
	run := height * c.size
	if height == c.rows.length { // whole columns adjoin
		run = int64(len(tile))
	}
	for part := range slices.Chunk(tile, int(run)) {
		if _, err := c.transposed.WriteAt(part, (column*c.rows.length+row)*c.size); err != nil {
			return err
		}
		column++
	}
	return nil
}
