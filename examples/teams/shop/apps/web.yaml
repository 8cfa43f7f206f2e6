needs: [db]
