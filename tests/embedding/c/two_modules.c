// Links `notes.rcir` and `shelf.rcir` into one program, through their generated headers.

#include "notes.h"
#include "shelf.h"
#include <stdio.h>

void note_copy(notes_Item *note) { notes_Item_copy(note); }
void note_destroy(notes_Item *note) { notes_Item_destroy(note); }

int main(void) {
    shelf_Item *shelf = shelf_new();
    shelf_Item *alias = shelf_Item_copy(shelf);
    shelf_Item_destroy(shelf);
    shelf_pin(alias, 1);
    shelf_Item_destroy(alias);
    puts("end");
}
