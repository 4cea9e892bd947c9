package test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const (
	module     = "example.com/jobtracker/"
	root       = "../.."
	maxFolders = 14
)

var parts = []string{"fsm", "raftnode", "rpc", "membership", "chaos"}

// listPackages returns a list of import paths, such as Imports or Deps, for each package of the module.
func listPackages(t *testing.T, list string) map[string][]string {
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+list+` " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string][]string{}
	for line := range strings.Lines(string(output)) {
		words := strings.Fields(line)
		all[words[0]] = words[1:]
	}
	return all
}

// folderOf returns a package's top folder, or its folder under internal.
func folderOf(importPath string) string {
	folder, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(importPath, module), "internal/"), "/")
	return folder
}

func packageDoc(t *testing.T, dir string) string {
	source, err := os.ReadFile(filepath.Join(dir, "doc.go"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(strings.ReplaceAll(string(source), "//", "")), " ")
}

// allowedImports reads the line "May import:" from each folder's doc.
func allowedImports(t *testing.T) map[string][]string {
	dirs, _ := filepath.Glob(filepath.Join(root, "internal", "*"))
	if len(dirs) == 0 || len(dirs) > maxFolders {
		t.Fatalf("internal has %d folders, and may have %d", len(dirs), maxFolders)
	}
	for _, part := range parts {
		dirs = append(dirs, filepath.Join(root, part))
	}
	allowed := map[string][]string{"api": nil, "client": {"api", "base", "model", "storage"}}
	for _, dir := range dirs {
		match := regexp.MustCompile(`May import: ([a-z, ]+)\.`).FindStringSubmatch(packageDoc(t, dir))
		if match == nil {
			t.Fatalf("%s/doc.go does not say what the folder may import", dir)
		}
		allowed[filepath.Base(dir)] = strings.Split(match[1], ", ")
	}
	return allowed
}

func TestFoldersImportWhatTheirDocsAllow(t *testing.T) {
	allowed := allowedImports(t)
	for name, imports := range listPackages(t, "Imports") {
		folders, ruled := allowed[folderOf(name)]
		for _, imported := range imports {
			if to := folderOf(imported); ruled && strings.HasPrefix(imported, module) && to != folderOf(name) && !slices.Contains(folders, to) {
				t.Errorf("%s imports %s, which its folder's doc does not allow", name, imported)
			}
		}
	}
}

func TestNoTwoFoldersMayImportEachOther(t *testing.T) {
	// Take away the folders that import none of the rest, until only a cycle could be left.
	left := allowedImports(t)
	for before := -1; before != len(left); {
		before = len(left)
		maps.DeleteFunc(left, func(_ string, imports []string) bool {
			return !slices.ContainsFunc(imports, func(name string) bool { return left[name] != nil })
		})
	}
	if len(left) > 0 {
		t.Errorf("there is a cycle among %v", slices.Sorted(maps.Keys(left)))
	}
}

func TestTheFivePartsSayThatTheyAreNotPromised(t *testing.T) {
	for _, part := range parts {
		if !strings.Contains(packageDoc(t, filepath.Join(root, part)), "no part of the public API") {
			t.Errorf("%s/doc.go does not", part)
		}
	}
}

// The folders' rules leave these open, since one package of a folder may need what the others must not.
func TestPackagesDependOnNothingThatTheyMustNot(t *testing.T) {
	dependencies := listPackages(t, "Deps")
	for name, forbidden := range map[string][]string{
		"client":                     {"github.com/hashicorp/", "github.com/aws/", module + "fsm"},
		"internal/node/nodemanager":  {module + "fsm", module + "raftnode"},
		"internal/cli/joblog":        {module + "fsm"},
		"internal/control/scheduler": {module + "internal/hadoop", module + "raftnode"},
		"internal/control/leader":    {module + "internal/hadoop"},
		"internal/cli/localrun":      {"github.com/hashicorp/raft", "github.com/hashicorp/memberlist"},
	} {
		if len(dependencies[module+name]) == 0 {
			t.Errorf("there is no package %s", name)
		}
		for _, dependency := range dependencies[module+name] {
			if slices.ContainsFunc(forbidden, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
				t.Errorf("%s depends on %s", name, dependency)
			}
		}
	}
	for name, imports := range listPackages(t, "Imports") {
		if folderOf(name) == "cli" && name != module+"internal/cli/localrun" && slices.Contains(imports, module+"fsm") {
			t.Errorf("%s imports fsm, which in the command line only the local runner may", name)
		}
	}
}

func TestTheCoreReadsNoClockAndStartsNoGoroutine(t *testing.T) {
	impure := regexp.MustCompile(`(?m)time\.(Now|Since|Until|After|Sleep|NewT)|"(math/rand|crypto/rand|os|net)[/"]|^\s*go `)
	for _, dir := range []string{"fsm", "internal/control/scheduler"} {
		files, _ := filepath.Glob(filepath.Join(root, dir, "*.go"))
		if len(files) == 0 {
			t.Fatalf("%s has no source", dir)
		}
		for _, file := range files {
			source, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			if found := impure.Find(source); found != nil && !strings.HasSuffix(file, "_test.go") {
				t.Errorf("%s has %s", file, found)
			}
		}
	}
}
