// Package child runs a user's program so that, on Linux, it does not outlive us, and finds the files that it depends on.
package child

import (
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Files lists the paths that a command's words may name, whether or not they exist: a file, a flag's
// value, a module of Python's, the source files in a folder, and the program if it is the user's own.
func Files(command []string) (names []string) {
	for i, arg := range command {
		_, value, _ := strings.Cut(arg, "=")
		words := append(strings.Fields(arg), arg, value) // an argument may be a whole command for a shell
		if i == 0 {
			words = append(words, script(arg))
		} else if command[i-1] == "-m" {
			module := filepath.Join(strings.Split(arg, ".")...)
			words = append(words, module+".py", module)
		}
		for _, word := range words {
			if word == "" {
				continue
			}
			names = append(names, word)
			for _, pattern := range []string{"*.py", "*.go", "*.sh"} {
				sources, _ := fs.Glob(os.DirFS(word), pattern) // only a bad pattern is an error
				for _, source := range sources {
					names = append(names, filepath.Join(word, source))
				}
			}
		}
	}
	return names
}

// script returns where the program is, if it is a script, and else "".
func script(program string) string {
	path, _ := exec.LookPath(program)
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	if start, _ := io.ReadAll(io.LimitReader(file, 2)); string(start) != "#!" {
		return ""
	}
	return path
}
