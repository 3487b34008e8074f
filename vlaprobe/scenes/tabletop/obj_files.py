"""Reads an OBJ file as people save it, and rewrites it as MuJoCo reads it rightly."""

import codecs


def surface_of_obj(content: bytes) -> bytes:
    """Return an OBJ file with only the faces of this one, and the vertices that they use.

    MuJoCo would keep the faces of the first object or group alone. It would also keep unused vertices, which
    change the size and the convex hull, and read a mistyped number as zero.
    """
    vertices: list[bytes] = []
    faces: list[list[int]] = []
    words: list[bytes] = []
    for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        text = line.partition(b"#")[0].rstrip()
        words += text.removesuffix(b"\\").split()
        if text.endswith(b"\\"):  # the statement goes on in the next line
            continue
        try:
            if words[:1] == [b"v"]:
                x, y, z = map(float, words[1:4])
                vertices.append(b"v %a %a %a" % (x, y, z))
            elif words[:1] == [b"f"]:
                # Corners count from 1, or backwards from the last vertex so far.
                corners = [int(word.partition(b"/")[0]) for word in words[1:]]
                faces.append([corner - 1 if corner >= 0 else len(vertices) + corner for corner in corners])
        except ValueError:
            raise ValueError(
                f"line {number} of the OBJ file should be like `v 0.1 0.2 0.3` or `f 1 2 3`"
            ) from None
        words = []
    if not vertices:
        raise ValueError("the OBJ file has no vertices; it should be text in ASCII or UTF-8")
    # A file without faces is a cloud of points, of which MuJoCo takes the hull.
    used = sorted({corner for face in faces for corner in face} or range(len(vertices)))
    if used[0] < 0 or used[-1] >= len(vertices):
        raise ValueError(f"a face of the OBJ file uses a vertex that is not among its {len(vertices)}")
    renumbered = {old: b"%d" % new for new, old in enumerate(used, 1)}
    lines = [vertices[index] for index in used]
    lines += [b" ".join([b"f", *(renumbered[corner] for corner in face)]) for face in faces]
    return b"\n".join(lines)
