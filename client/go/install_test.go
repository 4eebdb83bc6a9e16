package opd_test

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"opd.example/opd"
)

const module = "opd.example/opd"

// A project is a user's module, outside the checkout.
type project struct {
	t      *testing.T
	folder string
	env    []string
}

func newProject(t *testing.T) *project {
	p := &project{t, t.TempDir(), append(os.Environ(), "OPD_SOCKET="+startDaemon(t).socket, "GOWORK=off")}
	p.run("go mod init user.example/app")
	return p
}

func (p *project) write(name, text string) {
	check(os.WriteFile(filepath.Join(p.folder, name), []byte(text), 0o644))
}

func (p *project) run(script string) string {
	p.t.Helper()
	command := exec.Command("sh", "-ec", script)
	var problems strings.Builder
	command.Dir, command.Env, command.Stderr = p.folder, p.env, &problems
	output, err := command.Output()
	if err != nil {
		p.t.Fatalf("%s: %v\n%s", script, err, &problems)
	}
	return string(output)
}

// publish lays the module out as a module proxy does.
func publish(proxy, version string) {
	base := filepath.Join(proxy, module, "@v", version)
	check(os.MkdirAll(filepath.Dir(base), 0o755))
	check(os.WriteFile(base+".info", fmt.Appendf(nil, `{"Version": %q}`, version), 0o644))
	check(os.WriteFile(base+".mod", must(os.ReadFile("go.mod")), 0o644))
	file := must(os.Create(base + ".zip"))
	archive := zip.NewWriter(file)
	check(filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			_, err = must(archive.Create(module + "@" + version + "/" + path)).Write(must(os.ReadFile(path)))
		}
		return err
	}))
	check(archive.Close())
	check(file.Close())
}

func TestTheModuleInstallsFromItsZipAndRunsItsExample(t *testing.T) {
	p, proxy := newProject(t), t.TempDir()
	// The module cache never fetches a version twice, so this one must be new to it.
	version := fmt.Sprintf("v%s-test%d", opd.Version, time.Now().UnixNano())
	publish(proxy, version)
	cache, others, _ := strings.Cut(strings.TrimSpace(p.run("go env GOMODCACHE GOPROXY")), "\n")
	t.Cleanup(func() {
		os.RemoveAll(filepath.Join(cache, module+"@"+version))
		for _, path := range must(filepath.Glob(filepath.Join(cache, "cache/download", module, "@v", version+".*"))) {
			os.Remove(path)
		}
	})
	p.env = append(p.env, "GOPROXY=file://"+proxy+","+others, "GONOSUMDB="+module, "GOFLAGS=-modcacherw")
	p.write("main.go", string(must(os.ReadFile("example/main.go"))))
	equal(t, p.run("go get "+module+"@"+version+"; go run ."), "tensor([[1, 6]], dtype=float32)\n[2 12]\n")
}

// The page's first example is a program, and the others continue its main. A comment after a Println
// is what that prints.
func TestTheManualsExamplesPrintWhatTheySay(t *testing.T) {
	page := string(must(os.ReadFile("../../docs/go.md")))
	blocks := func(language string) (texts []string) {
		for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
			texts = append(texts, match[1])
		}
		return texts
	}
	examples := blocks("go")
	program := strings.TrimSuffix(examples[0], "}\n") + strings.Join(examples[1:], "") + "}\n"
	want := ""
	for _, match := range regexp.MustCompile(`Println.* // (.*\n)`).FindAllStringSubmatch(program, -1) {
		want += match[1]
	}
	p := newProject(t)
	p.write("main.go", strings.Replace(program, `"fmt"`, `"errors"; "fmt"`, 1))
	p.write("linear.safetensors", string(must(os.ReadFile(model))))
	p.run(strings.Replace(blocks("sh")[0], "PATH/TO/opd", "'"+must(filepath.Abs("../.."))+"'", 1))
	equal(t, p.run("go run ."), want)
}
