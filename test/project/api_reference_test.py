"""Every public declaration has a comment, and docs/reference/api/ says what the headers say."""

import textwrap
import unittest

from project.api_pages import FOLDER, make_pages
from project.api_reference import comment_faults, page_faults, write_pages
from project.cpp_tokens import HeaderError
from project.header_reader import missing_comments, read_header, with_members
from support.harness import ROOT, temporary_folder


def source(declarations, namespace="tapeflow"):
    """A header in which the declarations start on line 3."""
    return f"// Summary. More.\nnamespace {namespace} {{\n{textwrap.dedent(declarations).strip()}\n}}\n"


def header(declarations, path="a.hpp", namespace="tapeflow"):
    return read_header(path, source(declarations, namespace))


def page(declarations):
    return make_pages([header(declarations, "nn/a.hpp", "tapeflow::nn")])["nn/a.md"]


class Reference(unittest.TestCase):
    maxDiff = None

    def test_every_public_declaration_has_a_comment(self):
        self.assertEqual(comment_faults(ROOT), [])

    def test_the_pages_say_what_the_headers_say(self):
        self.assertEqual(page_faults(ROOT), [])


class Checks(unittest.TestCase):
    """The checks above can fail."""

    def test_each_kind_of_declaration_needs_a_comment(self):
        for declarations, line, name in [
            ("int f();", 3, "f"),
            ("// A plain comment.\nint f();", 4, "f"),
            ("///\nint f();", 4, "f"),
            ("template <class T>\n  requires A<T> && B<T>\nT f(T x) { return x; }", 3, "f"),
            ("bool operator<(A a, A b);", 3, "operator<"),
            ("struct A {};", 3, "A"),
            ("using A = std::function<int(int)>;", 3, "A"),
            ("using other::f;", 3, "f"),
            ("template <class T>\nconcept A = true;", 3, "A"),
            ("inline constexpr A kOne{1};", 3, "kOne"),
            ("/// A.\nstruct A {\n  int x;  ///< X.\n  int y;\n};", 6, "y"),
            ("/// A.\nenum class A {\n  x,  ///< X.\n  y\n};", 6, "y"),
            ("/// A.\nclass A {\n public:\n  A();\n};", 6, "A"),
            ("/// A.\nclass A {\n protected:\n  virtual int f() = 0;\n};", 6, "f"),
            ("/// A.\nstruct A {\n  friend bool operator==(A, A) = default;\n};", 5, "operator=="),
        ]:
            with self.subTest(declarations):
                fault = f"include/tapeflow/a.hpp:{line}: {name} has no /// comment"
                self.assertEqual(missing_comments(header(declarations)), [fault])

    def test_a_header_needs_an_opening_comment(self):
        self.assertEqual(len(missing_comments(read_header("a.hpp", "#pragma once\n"))), 1)

    def test_only_overloads_and_operators_share_a_comment(self):
        for first, second, num_faults in [
            ("int f();", "int f(int);", 0),
            ("A operator+(A, A);", "A operator-(A, A);", 0),
            ("int f();", "int g();", 1),
            ("int f();", "A operator+(A, A);", 1),
            ("A operator+(A, A);", "int f();", 1),
            ("int f();", "\nint f(int);", 1),
        ]:
            with self.subTest(second):
                self.assertEqual(len(missing_comments(header(f"/// Text.\n{first}\n{second}"))), num_faults)

    def test_what_cannot_be_read_is_an_error(self):
        for declarations in [
            "DECLARE(f);",
            "DECLARE_ALL;",
            "#define F(x) x",
            "int a = 1, b = 2;",
            "int a[3];",
            "Tensor (*pointer)(int);",
            "const Tensor (*pointer)(int);",
            "typedef int A;",
            "union A {};",
            "enum A { x };",
            "struct A {} a;",
            "struct A { int bits : 3; };",
            "using namespace other;",
            "namespace other = std;",
            "inline namespace v1 { int f(); }",
            "auto f() -> int;",
            "class A { friend int f(A) { return 1; } };",
            "/// About nothing.\n\nint f();",
            "/// About a forward declaration.\nclass A;",
        ]:
            with self.subTest(declarations), self.assertRaisesRegex(HeaderError, r"^include/tapeflow/a\.hpp:[34]: "):
                header(declarations)

    def test_a_missing_a_stale_and_a_left_over_page_are_found(self):
        root = temporary_folder()
        folder = root / "include/tapeflow"
        (folder / "detail").mkdir(parents=True)
        (folder / "detail/hidden.hpp").write_text("int f();")
        (folder / "a.hpp").write_text(source("/// Old.\nint f();"))
        (folder / "b.hpp").write_text(source(""))
        write_pages(root)
        self.assertEqual(page_faults(root), [])

        (folder / "a.hpp").write_text(source("/// New.\nint f();"))
        (folder / "b.hpp").rename(folder / "c.hpp")
        faults = [fault.removeprefix(f"{FOLDER}/").partition(";")[0] for fault in page_faults(root)]
        self.assertEqual(faults, ["README.md is stale", "a.md is stale", "b.md is left over", "c.md is missing"])
        write_pages(root)
        self.assertEqual(page_faults(root), [])


class Pages(unittest.TestCase):
    def test_only_the_public_api_is_read(self):
        declarations = header("""
            class Later;
            enum class Opaque : int;
            namespace detail {
            int hidden();
            }
            class A : public Base {
              int first_private_;

             public:
              A(int x) : Base{x}, x_(x) { call('}', "}"); }
              A(const A&) = default;
              void gone() = delete;
              static const A zero;
              template <class T>
                requires(sizeof(T) < 2) ||
                        Small<T>
              A(T x) {}

             protected:
              int inherited() const override { return 1; }
              virtual int hook() const = 0;

             private:
              friend class Later;
              struct Inner {
               public:
                int y;
              };
              int x_;
            };
            inline const A A::zero = {0};
        """).declarations
        self.assertEqual(
            [declaration.text for declaration in with_members(declarations)],
            [
                "class A : public Base",
                "A(int x);",
                "static const A zero;",
                "template <class T>\nA(T x);",
                "virtual int hook() const = 0;",
            ],
        )

    def test_a_function_is_followed_by_a_table_of_its_options(self):
        text = page("""
            /// The options of `f`.
            struct FOptions {
              std::function<int(int, int)> join = {};  ///< Returns `a | b`.
              /// On two
              /// lines.
              double rate = 1e-3;
            };

            /// Does it.
            ///
            ///     f({.rate = 1});
            int f(const FOptions& options = {}) { return 1; }
        """)
        expected = r"""
            ## `tf::nn::f`

            ```c++
            int f(const FOptions& options = {});
            ```

            Does it.

            ```c++
            f({.rate = 1});
            ```

            ## struct `tf::nn::FOptions`

            The options of [`f`](#tfnnf).

            | Field | Type | Default | Meaning |
            |---|---|---|---|
            | `join` | `std::function<int(int, int)>` | `{}` | Returns `a \| b`. |
            | `rate` | `double` | `1e-3` | On two lines. |
        """
        self.assertEqual(text[text.index("## ") :].strip(), textwrap.dedent(expected).strip())

    def test_a_comment_stays_text(self):
        text = page("/// - |x| * a<b> of [n](m), _a_b and `*x*`.\nint f();")
        self.assertIn(r"\- \|x\| \* a\<b\> of \[n\]\(m), \_a_b and `*x*`.", text)

    def test_pages_and_names_become_links_but_parameters_do_not(self):
        first = header("/// F.\nint shape();\n/// G.\nint size();")
        second = header("/// See docs/guide/data.md, a.hpp, `size` and `shape`.\nint f(int shape);", "nn/b.hpp")
        pages = make_pages([first, second])
        links = "[guide/data.md](../../../guide/data.md), [a.hpp](../a.md), [`size`](../a.md#tfsize) and `shape`."
        self.assertIn(links, pages["nn/b.md"])
        self.assertIn("| [nn/b.hpp](nn/b.md) | Summary. |", pages["README.md"])
        self.assertIn("[`f`](nn/b.md#tff)", pages["README.md"])

    def test_the_index_leads_to_each_header_that_overloads_a_name(self):
        index = make_pages([header("/// F.\nint f();"), header("/// F.\nint f(int);", "b.hpp")])["README.md"]
        self.assertIn("[`f`](a.md#tff) (in a.hpp),\n[`f`](b.md#tff) (in b.hpp)", index)


if __name__ == "__main__":
    unittest.main()
